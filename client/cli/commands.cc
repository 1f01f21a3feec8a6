#include "client/cli/commands.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/model_text.h"
#include "client/cli/tensor_io.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

// From a stream, so that the file may be a pipe.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  std::ifstream file(path);
  std::string token(4096, '\0');
  file.read(token.data(), std::ssize(token));
  if (!file.is_open() || file.bad()) return absl::ErrnoToStatus(errno, "--token-file " + path);
  token.resize(file.gcount());
  absl::StripAsciiWhitespace(&token);
  if (!token.empty() && std::ranges::none_of(token, absl::ascii_isspace)) return token;
  return absl::InvalidArgumentError(absl::StrFormat(
      "--token-file %s must hold one token and nothing else, not even its role", path));
}

std::optional<Tls> TlsOf(const ServerFlags& server) {
  if (!server.use_tls && server.tls == Tls()) return std::nullopt;
  Tls tls = Tls::FromEnvironment().value_or(Tls());
  for (const auto field : {&Tls::ca, &Tls::cert, &Tls::key, &Tls::server_name}) {
    if (!(server.tls.*field).empty()) tls.*field = server.tls.*field;
  }
  return tls;
}

}  // namespace

absl::Status WithHint(const absl::Status& status, std::string_view hint) {
  return {status.code(), absl::StrFormat("%s\n%s", status.message(), hint)};
}

absl::Status WithModelHint(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return WithHint(status, "`sidewarp status` lists models and tables; `sidewarp load` adds them.");
}

std::chrono::nanoseconds Seconds(double seconds) {
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

absl::StatusOr<Client> Connect(const ServerFlags& server) {
  ClientOptions options = {.transport = server.transport, .tls = TlsOf(server)};
  options.connect_timeout = CallOptionsOf(server).timeout.value_or(options.connect_timeout);
  if (!server.token_file.empty()) {
    SW_ASSIGN_OR_RETURN(options.token, ReadToken(server.token_file));
  }
  absl::StatusOr<Client> client = Client::Connect(server.address, options);
  if (client.ok()) return client;
  const absl::Status& failure = client.status();
  if (absl::IsUnauthenticated(failure))
    return WithHint(failure, "--token-file or $SIDEWARP_TOKEN gives the token.");
  if (absl::StrContains(failure.message(), "TLS") ||
      absl::StrContains(failure.message(), "--tls")) {
    return WithHint(failure, "`sidewarp --help` describes the client's --tls flags.");
  }
  return WithHint(failure, "--address or $SIDEWARP_ADDRESS names the server.");
}

absl::StatusOr<Client> Connect(ServerFlags server, Transport transport) {
  server.transport = transport;
  return Connect(server);
}

CallOptions CallOptionsOf(const ServerFlags& server) {
  if (!server.timeout_seconds) return {};
  return {.timeout = Seconds(*server.timeout_seconds)};
}

absl::Status CheckAllAnswered(const ServerStatus& status) {
  if (status.unreachable.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrJoin(status.unreachable, "\n"));
}

absl::Status ShowStatus(const ServerFlags& server) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_ASSIGN_OR_RETURN(const ServerStatus status, client.GetStatus(CallOptionsOf(server)));
  absl::PrintF("Sidewarp %s at %s, over %s\n\nDevices\n", status.version, server.address,
               client.has_lane() ? "the shared-memory lane" : "gRPC");
  for (const DeviceStatus& device : status.devices) {
    absl::PrintF("  %s%s  %s\n    backend %s: %s\n", device.name,
                 device.server.empty() ? "" : " at " + device.server, device.model, device.backend,
                 device.reason);
    if (!device.failure.empty()) absl::PrintF("    FAILED: %s\n", device.failure);
    absl::PrintF("    tables take %s of %s; %d requests in %d launches, %d queued\n",
                 ByteText(device.table_bytes), ByteText(device.table_bytes_limit),
                 device.launched_requests, device.launches, device.queued_requests);
    absl::PrintF("    KV pages of %s: %d used by %d caches, %d free\n",
                 ByteText(device.kv_page_bytes), device.kv_pages_used, device.kv_caches,
                 device.kv_pages_free);
  }
  absl::PrintF("\nModels, %s; %s of %s in host memory\n",
               status.durable ? "kept on disk" : "not kept on disk",
               ByteText(status.host_table_bytes), ByteText(status.host_table_bytes_limit));
  PrintModels(status.models, /*with_tables=*/true);
  return CheckAllAnswered(status);
}

absl::Status Lookup(const ServerFlags& server, const LookupFlags& flags) {
  LookupRequest request = flags.request;
  SW_ASSIGN_OR_RETURN(request.ids, ReadIds(flags.ids));
  SW_ASSIGN_OR_RETURN(request.lengths, ReadIntegers(flags.lengths));
  SW_ASSIGN_OR_RETURN(request.offsets, ReadIntegers(flags.offsets));
  SW_ASSIGN_OR_RETURN(request.weights, ReadFloats(flags.weights, DType::kFloat32));
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  const absl::StatusOr<LookupResult> result = client.Lookup(request, CallOptionsOf(server));
  SW_RETURN_IF_ERROR(WithModelHint(result.status()));
  if (result->skipped_ids > 0) {
    absl::FPrintF(stderr, "Ids skipped for being outside their tables: %d\n", result->skipped_ids);
  }
  if (result->unknown_ids > 0) {
    absl::FPrintF(stderr, "Ids skipped for being no key of their tables: %d\n",
                  result->unknown_ids);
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
