#include "client/cli/commands.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/cli/tensor_io.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

std::string ByteText(int64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  auto value = static_cast<double>(bytes) / 1000;
  std::string_view units = "kMGTP";
  for (; value >= 1000 && units.size() > 1; value /= 1000) units.remove_prefix(1);
  return absl::StrFormat("%.1f %cB", value, units.front());
}

// Names come from other clients, so they must not reach the terminal as control characters.
void PrintModel(const ModelStatus& model) {
  absl::PrintF("  %s  version %d, %s on %s\n", absl::Utf8SafeCHexEscape(model.name), model.version,
               ByteText(model.size_bytes), model.device);
  for (const TableSpec& table : model.tables) {
    absl::PrintF("    %s  %d x %d %s\n", absl::Utf8SafeCHexEscape(table.name), table.rows,
                 table.dim, NameOf(table.dtype));
  }
}

absl::Status WithHint(const absl::Status& status, std::string_view hint) {
  return {status.code(), absl::StrFormat("%s\n%s", status.message(), hint)};
}

absl::Status WithModelHint(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return WithHint(status, "`sidewarp status` lists models and tables; `sidewarp load` adds them.");
}

// `argument` is TABLE=FILE.npy, or FILE.npy for a table that is named after its file.
absl::StatusOr<Table> ReadTable(const std::string& argument, std::optional<DType> dtype) {
  const size_t equals = argument.find('=');
  const bool named = equals != std::string::npos && argument.find('/') > equals;
  const std::string path = named ? argument.substr(equals + 1) : argument;
  const std::string file_name = path.substr(path.rfind('/') + 1);
  SW_ASSIGN_OR_RETURN(Tensor rows, ReadFloats(path, dtype));
  if (rows.shape().size() != 2) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s: its shape is %s; a table has two axes, [rows, dim]", path, ShapeText(rows.shape())));
  }
  return Table{named ? argument.substr(0, equals) : file_name.substr(0, file_name.rfind('.')),
               std::move(rows)};
}

absl::StatusOr<ModelStatus> LoadFiles(const Client& client, const LoadFlags& flags,
                                      const LoadOptions& options) {
  const std::string& first = flags.files.front();
  const bool is_npy = first.ends_with(".npy") || first.find('=') < first.find('/');
  if (flags.files.size() == 1 && !is_npy) {
    if (flags.dtype) {
      return absl::InvalidArgumentError(
          "--dtype is for .npy files; the tables of a safetensors file keep their types");
    }
    return client.LoadTables(flags.model, first, options);
  }
  std::vector<Table> tables;
  for (const std::string& file : flags.files) {
    if (file.ends_with(".safetensors")) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: a model is either one safetensors file, given without a table's name, or .npy files",
          file));
    }
    SW_ASSIGN_OR_RETURN(tables.emplace_back(), ReadTable(file, flags.dtype));
  }
  return client.PutTables(flags.model, tables, options);
}

}  // namespace

std::chrono::nanoseconds Seconds(double seconds) {
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

absl::StatusOr<Client> Connect(const ServerFlags& server) {
  ClientOptions options = {.transport = server.transport};
  options.connect_timeout = CallOptionsOf(server).timeout.value_or(options.connect_timeout);
  absl::StatusOr<Client> client = Client::Connect(server.address, options);
  if (client.ok()) return client;
  return WithHint(client.status(), "--address or $SIDEWARP_ADDRESS names the server.");
}

CallOptions CallOptionsOf(const ServerFlags& server) {
  if (!server.timeout_seconds) return {};
  return {.timeout = Seconds(*server.timeout_seconds)};
}

absl::Status ShowStatus(const ServerFlags& server) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_ASSIGN_OR_RETURN(const ServerStatus status, client.GetStatus(CallOptionsOf(server)));
  absl::PrintF("Sidewarp %s at %s, over %s\n\nDevices\n", status.version, server.address,
               client.has_lane() ? "the shared-memory lane" : "gRPC");
  for (const DeviceStatus& device : status.devices) {
    absl::PrintF("  %s  %s\n    backend %s: %s\n", device.name, device.model, device.backend,
                 device.reason);
    if (!device.failure.empty()) absl::PrintF("    FAILED: %s\n", device.failure);
    absl::PrintF("    tables take %s of %s; %d requests in %d launches, %d queued\n",
                 ByteText(device.table_bytes), ByteText(device.table_bytes_limit),
                 device.launched_requests, device.launches, device.queued_requests);
    absl::PrintF("    KV pages of %s: %d used by %d caches, %d free\n",
                 ByteText(device.kv_page_bytes), device.kv_pages_used, device.kv_caches,
                 device.kv_pages_free);
  }
  absl::PrintF("\nModels\n");
  if (status.models.empty()) absl::PrintF("  None. `sidewarp load MODEL FILE` loads one.\n");
  for (const ModelStatus& model : status.models) PrintModel(model);
  return absl::OkStatus();
}

absl::Status Load(const ServerFlags& server, const LoadFlags& flags) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  LoadOptions options = {.device = flags.device, .timeout = CallOptionsOf(server).timeout};
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (on_terminal) {
    options.progress = [shown = size_t{0}](size_t sent, size_t total) mutable {
      if (const size_t percent = 100 * sent / total; std::exchange(shown, percent) != percent) {
        absl::FPrintF(stderr, "\r%3d%% of %s", percent, ByteText(static_cast<int64_t>(total)));
      }
    };
  }
  const absl::StatusOr<ModelStatus> model = LoadFiles(client, flags, options);
  if (on_terminal) absl::FPrintF(stderr, "\r\x1b[K");
  SW_RETURN_IF_ERROR(model.status());
  absl::PrintF("Loaded\n");
  PrintModel(*model);
  return absl::OkStatus();
}

absl::Status Unload(const ServerFlags& server, const std::string& model) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_RETURN_IF_ERROR(WithModelHint(client.UnloadModel(model, CallOptionsOf(server))));
  absl::PrintF("Unloaded %s\n", model);
  return absl::OkStatus();
}

absl::Status Lookup(const ServerFlags& server, const LookupFlags& flags) {
  LookupRequest request = flags.request;
  SW_ASSIGN_OR_RETURN(request.ids, ReadIntegers(flags.ids));
  SW_ASSIGN_OR_RETURN(request.lengths, ReadIntegers(flags.lengths));
  SW_ASSIGN_OR_RETURN(request.offsets, ReadIntegers(flags.offsets));
  SW_ASSIGN_OR_RETURN(request.weights, ReadFloats(flags.weights, DType::kFloat32));
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  const absl::StatusOr<LookupResult> result = client.Lookup(request, CallOptionsOf(server));
  SW_RETURN_IF_ERROR(WithModelHint(result.status()));
  if (result->skipped_ids > 0) {
    absl::FPrintF(stderr, "Ids skipped for being outside their tables: %d\n", result->skipped_ids);
  }
  return WriteOrPrint(result->out, flags.out);
}

absl::Status Attention(const ServerFlags& server, const AttentionFlags& flags) {
  AttentionRequest request = flags.request;
  SW_ASSIGN_OR_RETURN(request.q, ReadFloats(flags.q, flags.dtype));
  SW_ASSIGN_OR_RETURN(request.k, ReadFloats(flags.k, flags.dtype));
  SW_ASSIGN_OR_RETURN(request.v, ReadFloats(flags.v, flags.dtype));
  if (request.k.dtype() != request.q.dtype() || request.v.dtype() != request.q.dtype()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "q, k and v are %s, %s and %s; pass --dtype to choose the one type to run in",
        NameOf(request.q.dtype()), NameOf(request.k.dtype()), NameOf(request.v.dtype())));
  }
  SW_ASSIGN_OR_RETURN(request.mask, ReadMask(flags.mask));
  SW_ASSIGN_OR_RETURN(request.alibi_slopes, ReadFloats(flags.alibi_slopes, DType::kFloat32));
  SW_ASSIGN_OR_RETURN(request.sinks, ReadFloats(flags.sinks, DType::kFloat32));
  SW_ASSIGN_OR_RETURN(request.cu_seqlens_q, ReadIntegers(flags.cu_seqlens_q));
  SW_ASSIGN_OR_RETURN(request.cu_seqlens_k, ReadIntegers(flags.cu_seqlens_k));
  request.return_lse = !flags.lse.empty();
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_ASSIGN_OR_RETURN(const AttentionResult result,
                      client.Attention(request, CallOptionsOf(server)));
  SW_RETURN_IF_ERROR(WriteOrPrint(result.out, flags.out));
  return request.return_lse ? WriteOrPrint(result.lse, flags.lse) : absl::OkStatus();
}

}  // namespace sidewarp::cli
