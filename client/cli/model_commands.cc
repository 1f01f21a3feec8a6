#include "client/cli/model_commands.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "client/cli/model_text.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_files.h"

namespace sidewarp::cli {
namespace {

absl::Status PrintOutcome(std::string_view heading, const absl::StatusOr<ModelStatus>& model) {
  SW_RETURN_IF_ERROR(model.status());
  absl::PrintF("%s", heading);
  PrintModels({&*model, 1}, /*with_tables=*/true);
  return absl::OkStatus();
}

absl::StatusOr<ModelStatus> OrModelHint(absl::StatusOr<ModelStatus> model) {
  SW_RETURN_IF_ERROR(WithModelHint(model.status()));
  return model;
}

// These are allowed, but seldom what was meant.
void WarnOfSlips(const std::string& model, const std::vector<TableSpec>& tables,
                 const LoadFlags& flags) {
  if (model.ends_with(".npy") || model.ends_with(".safetensors")) {
    absl::FPrintF(stderr, "'%s' is taken as the model's name, which comes before the files.\n",
                  model);
  }
  if (flags.cache_share && std::ranges::none_of(tables, &TableSpec::in_host_memory)) {
    absl::FPrintF(stderr, "--cache-share has no effect without --host-tables.\n");
  }
  if (flags.spare_keys > 0 && std::ranges::none_of(tables, &TableSpec::keyed)) {
    absl::FPrintF(stderr, "--spare-keys has no effect, as none of these tables has keys.\n");
  }
}

absl::StatusOr<std::vector<TableSource>> OpenFiles(const LoadFlags& flags) {
  auto sources = OpenTableFiles(flags.files, flags.options.packed);
  if (!IsUnknownKindOfFile(sources.status())) return sources;
  return WithHint(sources.status(),
                  "This command loads safetensors and .npy files. The Python client's load_tables "
                  "also reads text.");
}

// One shard would otherwise pass for the model, and its export for a backup.
absl::StatusOr<ModelStatus> WarnIfOnlyAShard(const Client& client,
                                             absl::StatusOr<ModelStatus> model) {
  if (model.ok() && model->shard && model->shard->count > std::ssize(client.members())) {
    absl::FPrintF(
        stderr,
        "This is only shard %d of %d. For the whole model, list all its servers in --address.\n",
        model->shard->index, model->shard->count);
  }
  return model;
}

absl::StatusOr<std::vector<TableSpec>> PlanTables(const std::vector<TableSource>& sources,
                                                  const LoadFlags& flags) {
  std::vector<TableSpec> tables;
  tables.reserve(sources.size());
  for (const TableSource& source : sources) tables.push_back(source.spec);
  for (const std::string& name : flags.host_tables) {
    const auto table = std::ranges::find(tables, name, &TableSpec::name);
    if (table == tables.end()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--host-tables names '%s', which is no table of these files", name));
    }
    table->in_host_memory = true;
  }
  for (TableSpec& table : tables) {
    table.store_as = flags.store_as;
    if (table.keyed) table.capacity = std::max(table.capacity, table.rows + flags.spare_keys);
    if (table.in_host_memory && flags.cache_share) {
      const auto rows = static_cast<double>(std::max(table.rows, table.capacity));
      table.cache_rows = std::llround(*flags.cache_share * rows);
    }
  }
  return tables;
}

absl::StatusOr<ModelStatus> LoadWithProgress(const ServerFlags& server, const std::string& model,
                                             const LoadFlags& flags) {
  SW_ASSIGN_OR_RETURN(const std::vector<TableSource> sources, OpenFiles(flags));
  SW_ASSIGN_OR_RETURN(const std::vector<TableSpec> tables, PlanTables(sources, flags));
  WarnOfSlips(model, tables, flags);
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  ProgressBar bar;
  LoadOptions options = flags.options;
  options.timeout = CallOptionsOf(server).timeout;
  options.progress = [&](size_t sent, size_t total) { bar.Show(sent, total); };
  const auto read = [&](size_t table, size_t offset, std::span<std::byte> into) {
    return sources[table].Read(offset, into);
  };
  return client.StreamTables(model, tables, read, options);
}

absl::StatusOr<ModelStatus> ExportWithProgress(const ServerFlags& server, const Client& client,
                                               const std::string& model, const std::string& path,
                                               const std::vector<std::string>& tables) {
  ProgressBar bar;
  return client.ExportModel(
      model, path,
      {.tables = tables,
       .timeout = CallOptionsOf(server).timeout,
       .progress = [&](size_t received, size_t total) { bar.Show(received, total); }});
}

}  // namespace

absl::Status Load(const ServerFlags& server, const std::string& model, const LoadFlags& flags) {
  return PrintOutcome("Loaded\n", LoadWithProgress(server, model, flags));
}

absl::Status List(const ServerFlags& server) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_ASSIGN_OR_RETURN(const ServerStatus status, client.GetStatus(CallOptionsOf(server)));
  PrintModels(status.models, /*with_tables=*/false);
  return CheckAllAnswered(status);
}

absl::Status Describe(const ServerFlags& server, const std::string& model) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  return PrintOutcome(
      "",
      WarnIfOnlyAShard(client, OrModelHint(client.DescribeModel(model, CallOptionsOf(server)))));
}

absl::Status RollBack(const ServerFlags& server, const std::string& model, int64_t version) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  return PrintOutcome("Now serving\n",
                      OrModelHint(client.RollBackModel(model, version, CallOptionsOf(server))));
}

absl::Status Export(const ServerFlags& server, const std::string& model, const std::string& path,
                    const std::vector<std::string>& tables) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  return PrintOutcome(
      absl::StrFormat("Wrote %s\n", path),
      WarnIfOnlyAShard(client, ExportWithProgress(server, client, model, path, tables)));
}

absl::Status Unload(const ServerFlags& server, const std::string& model) {
  SW_ASSIGN_OR_RETURN(const Client client, Connect(server));
  SW_RETURN_IF_ERROR(WithModelHint(client.UnloadModel(model, CallOptionsOf(server))));
  absl::PrintF("Unloaded %s\n", model);
  return absl::OkStatus();
}

}  // namespace sidewarp::cli
