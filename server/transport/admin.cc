#include "server/transport/admin.h"

#include <limits>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "server/base/errors.h"
#include "server/embedding/model_builder.h"
#include "server/embedding/model_export.h"
#include "server/transport/messages.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_spec_message.h"

namespace sidewarp::server {
namespace {

constexpr int kMaxShards = 4096;
constexpr size_t kMaxShardBytes = size_t{4} << 20;  // Of the message, which no budget counts.

void AddShard(const embedding::Model& model, absl::FunctionRef<v1::Shard*()> field) {
  if (model.shard.empty()) return;
  LOG_IF(ERROR, !field()->ParseFromString(model.shard))
      << "model " << Quoted(model.name) << " has an unreadable Shard";
}

// All but its tables.
void DescribeVersions(const embedding::Versions& versions, v1::ModelStatus& status) {
  const embedding::Model& model = *versions.serving;
  status.set_name(model.name);
  status.set_version(model.version);
  AddShard(model, [&] { return status.mutable_shard(); });
  if (versions.previous != nullptr) {
    status.set_previous_version(versions.previous->version);
    AddShard(*versions.previous, [&] { return status.mutable_previous_shard(); });
  }
  status.set_failure(model.failure.message());
  if (model.failure.ok()) status.set_device(model.member->name());
  status.set_size_bytes(static_cast<int64_t>(model.device_bytes));
  status.set_host_bytes(static_cast<int64_t>(model.host_bytes));
  status.set_writes(model.writes);
}

void Describe(const embedding::Versions& versions, v1::ModelStatus& status) {
  DescribeVersions(versions, status);
  for (const embedding::Table& table : versions.serving->tables) {
    EncodeTableSpec(table.CurrentSpec(), *status.add_tables());
  }
}

void Describe(const PoolMember& member, const Services& services, v1::DeviceStatus& status) {
  const kv::Usage usage = services.caches.UsageOf(member);
  status.set_name(member.name());
  status.set_model(member.info().model);
  status.set_backend(member.info().backend);
  status.set_reason(member.info().reason);
  status.set_failure(member.executor->failure().message());
  status.set_queued_requests(services.writes.QueueDepth(*member.executor));
  status.set_table_bytes(static_cast<int64_t>(member.table_budget->used()));
  status.set_table_bytes_limit(static_cast<int64_t>(member.table_budget->limit()));
  status.set_launched_requests(member.executor->launched_requests());
  status.set_launches(member.executor->launches());
  status.set_kv_page_bytes(kernels::kPageBytes);
  status.set_kv_pages_used(static_cast<int64_t>(usage.used_pages));
  status.set_kv_pages_free(static_cast<int64_t>(usage.free_pages));
  status.set_kv_caches(static_cast<int64_t>(usage.caches));
}

absl::Status CheckKnown(const v1::TableSpec& table) {
  const std::string field = absl::StrCat("table ", Quoted(table.name()));
  if (table.format() == v1::ROW_FORMAT_UNSPECIFIED) {
    SW_RETURN_IF_ERROR(DecodeType(field, table.dtype()).status());
  }
  SW_RETURN_IF_ERROR(InContext(field, CheckRange("format", table.format(), 0, v1::RowFormat_MAX)));
  return InContext(field, CheckRange("store_as", table.store_as(), 0, v1::RowFormat_MAX));
}

// Clients take what they read back on trust.
absl::Status CheckShard(const v1::Shard& shard) {
  if (shard.load() == 0) return Invalid("load is 0; it must be any other number");
  SW_RETURN_IF_ERROR(CheckRange("count", shard.count(), 1, kMaxShards));
  SW_RETURN_IF_ERROR(CheckRange("index", shard.index(), 0, shard.count() - 1));
  for (const v1::ShardedTable& table : shard.tables()) {
    absl::Status status = CheckRange("rows", table.rows(), 0, std::numeric_limits<int64_t>::max());
    status.Update(CheckRange("dim", table.dim(), 1, std::numeric_limits<int32_t>::max()));
    status.Update(CheckRange("shard", table.shard(), 0, shard.count() - 1));
    SW_RETURN_IF_ERROR(InContext(absl::StrCat("table ", Quoted(table.name())), status));
  }
  if (shard.ByteSizeLong() <= kMaxShardBytes) return absl::OkStatus();
  return Invalid("it has ", shard.ByteSizeLong(), " bytes; the most is ", kMaxShardBytes);
}

absl::StatusOr<embedding::ModelBuilder> StartModel(const v1::PutTablesRequest& first,
                                                   embedding::ModelStore& models) {
  embedding::LoadRequest request = {.model = std::string(first.model()),
                                    .device = std::string(first.device())};
  for (const v1::TableSpec& table : first.tables()) {
    SW_RETURN_IF_ERROR(CheckKnown(table));
    request.tables.push_back(DecodeTableSpec(table));
  }
  if (first.has_shard()) {
    SW_RETURN_IF_ERROR(InContext("shard", CheckShard(first.shard())));
    request.shard = first.shard().SerializeAsString();
  }
  return embedding::ModelBuilder::Start(request, models);
}

class ExportStream final : public embedding::ExportSink {
 public:
  ExportStream(embedding::Versions versions,
               absl::FunctionRef<bool(const v1::ExportModelResponse&)> write,
               absl::FunctionRef<bool()> cancelled)
      : versions_(std::move(versions)), write_(write), cancelled_(cancelled) {}

  bool cancelled() const override { return cancelled_(); }

  bool Describe(std::span<const TableSpec> tables) override {
    v1::ExportModelResponse message;
    DescribeVersions(versions_, *message.mutable_model());
    // A slow reader must not keep a previous version from yielding its memory.
    versions_.previous.reset();
    for (const TableSpec& table : tables)
      EncodeTableSpec(table, *message.mutable_model()->add_tables());
    return write_(message);
  }

  bool Send(std::string bytes) override {
    v1::ExportModelResponse message;
    message.set_data(absl::Cord(std::move(bytes)));
    return write_(message);
  }

 private:
  embedding::Versions versions_;
  absl::FunctionRef<bool(const v1::ExportModelResponse&)> write_;
  absl::FunctionRef<bool()> cancelled_;
};

}  // namespace

void DescribeServer(const Services& services, const v1::GetStatusRequest& request,
                    v1::GetStatusResponse& response) {
  if (request.with_metrics()) response.set_metrics(services.metrics.Scrape());
  response.set_version(SIDEWARP_VERSION);
  for (const PoolMember& member : services.pool.members()) {
    Describe(member, services, *response.add_devices());
  }
  for (const auto& model : services.models.List()) Describe(model, *response.add_models());
  const Budget& host_budget = services.models.host_budget();
  response.set_host_table_bytes(static_cast<int64_t>(host_budget.used()));
  response.set_host_table_bytes_limit(static_cast<int64_t>(host_budget.limit()));
  response.set_durable(services.models.folder() != nullptr);
}

absl::Status DescribeModel(const Services& services, const v1::DescribeModelRequest& request,
                           v1::DescribeModelResponse& response) {
  SW_ASSIGN_OR_RETURN(const embedding::Versions versions,
                      services.models.FindVersions(request.model()));
  Describe(versions, *response.mutable_model());
  return absl::OkStatus();
}

absl::Status PutTables(const Services& services,
                       absl::FunctionRef<bool(v1::PutTablesRequest&)> read,
                       absl::FunctionRef<bool()> cancelled, v1::PutTablesResponse& response) {
  v1::PutTablesRequest message;
  if (!read(message)) return Invalid("the stream is empty; its first message names the model");
  SW_ASSIGN_OR_RETURN(embedding::ModelBuilder builder, StartModel(message, services.models));
  const bool keep_previous = !message.drop_previous();
  std::string piece;
  while (true) {
    // In one piece, since each copy to a GPU has a fixed cost.
    absl::CopyCordToString(message.data(), &piece);
    SW_RETURN_IF_ERROR(builder.Append(std::as_bytes(std::span(piece))));
    if (!read(message)) break;
    if (!message.model().empty() || !message.tables().empty() || !message.device().empty() ||
        message.drop_previous() || message.has_shard()) {
      return Invalid(
          "model, tables, device, drop_previous and shard belong in the stream's first message "
          "only");
    }
  }
  // Finishing can take a while.
  const auto go_on = [&] {
    return cancelled() ? absl::CancelledError("the load was cancelled") : absl::OkStatus();
  };
  SW_RETURN_IF_ERROR(go_on());
  SW_ASSIGN_OR_RETURN(std::shared_ptr<embedding::Model> model, std::move(builder).Finish());
  SW_RETURN_IF_ERROR(go_on());
  SW_ASSIGN_OR_RETURN(const embedding::Versions versions,
                      services.models.Publish(std::move(model), keep_previous));
  Describe(versions, *response.mutable_model());
  return absl::OkStatus();
}

absl::Status RollBackModel(const Services& services, const v1::RollBackModelRequest& request,
                           v1::RollBackModelResponse& response) {
  SW_ASSIGN_OR_RETURN(const embedding::Versions versions,
                      services.models.RollBack(request.model(), request.version()));
  Describe(versions, *response.mutable_model());
  return absl::OkStatus();
}

absl::Status ExportModel(const Services& services, const v1::ExportModelRequest& request,
                         absl::FunctionRef<bool(const v1::ExportModelResponse&)> write,
                         absl::FunctionRef<bool()> cancelled) {
  SW_ASSIGN_OR_RETURN(embedding::Versions versions, services.models.FindVersions(request.model()));
  const embedding::Model& model = *versions.serving;
  SW_RETURN_IF_ERROR(model.failure);
  const std::vector<std::string_view> names(request.tables().begin(), request.tables().end());
  ExportStream stream(std::move(versions), write, cancelled);
  return embedding::ExportTables(model, names, services.writes, stream);
}

}  // namespace sidewarp::server
