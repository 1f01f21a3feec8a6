#include "server/transport/admin.h"

#include <utility>
#include <vector>

#include "server/base/errors.h"
#include "server/embedding/model_builder.h"
#include "server/transport/messages.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

void Describe(const embedding::Model& model, v1::ModelStatus& status) {
  status.set_name(model.name);
  status.set_version(model.version);
  status.set_device(model.member->name());
  status.set_size_bytes(static_cast<int64_t>(model.memory.size()));
  for (const embedding::TableSpec& spec : model.specs) {
    v1::TableSpec& table = *status.add_tables();
    table.set_name(spec.name);
    table.set_dtype(static_cast<v1::DataType>(spec.dtype));
    table.set_rows(spec.rows);
    table.set_dim(spec.dim);
  }
}

void Describe(const PoolMember& member, const kv::Usage& usage, v1::DeviceStatus& status) {
  status.set_name(member.name());
  status.set_model(member.info().model);
  status.set_backend(member.info().backend);
  status.set_reason(member.info().reason);
  status.set_failure(member.executor->failure().message());
  status.set_queued_requests(member.executor->queued());
  status.set_table_bytes(static_cast<int64_t>(member.table_budget->used()));
  status.set_table_bytes_limit(static_cast<int64_t>(member.table_budget->limit()));
  status.set_launched_requests(member.executor->launched_requests());
  status.set_launches(member.executor->launches());
  status.set_kv_page_bytes(kernels::kPageBytes);
  status.set_kv_pages_used(static_cast<int64_t>(usage.used_pages));
  status.set_kv_pages_free(static_cast<int64_t>(usage.free_pages));
  status.set_kv_caches(static_cast<int64_t>(usage.caches));
}

absl::StatusOr<embedding::ModelBuilder> StartModel(const v1::PutTablesRequest& first,
                                                   const DevicePool& pool) {
  std::vector<embedding::TableSpec> specs;
  for (const v1::TableSpec& table : first.tables()) {
    SW_ASSIGN_OR_RETURN(const DType dtype,
                        DecodeType(absl::StrCat("table ", Quoted(table.name())), table.dtype()));
    specs.push_back({std::string(table.name()), dtype, table.rows(), table.dim()});
  }
  return embedding::ModelBuilder::Start(std::string(first.model()), std::move(specs),
                                        first.device(), pool);
}

}  // namespace

void DescribeServer(const Services& services, v1::GetStatusResponse& response) {
  response.set_version(SIDEWARP_VERSION);
  for (const PoolMember& member : services.pool.members()) {
    Describe(member, services.caches.UsageOf(member), *response.add_devices());
  }
  for (const auto& model : services.models.List()) Describe(*model, *response.add_models());
}

absl::Status PutTables(const Services& services,
                       absl::FunctionRef<bool(v1::PutTablesRequest&)> read,
                       absl::FunctionRef<bool()> cancelled, v1::PutTablesResponse& response) {
  v1::PutTablesRequest message;
  if (!read(message)) return Invalid("the stream is empty; its first message names the model");
  SW_ASSIGN_OR_RETURN(embedding::ModelBuilder builder, StartModel(message, services.pool));
  std::string piece;
  while (true) {
    // In one piece, since each copy to a GPU has a fixed cost.
    absl::CopyCordToString(message.data(), &piece);
    SW_RETURN_IF_ERROR(builder.Append(std::as_bytes(std::span(piece))));
    if (!read(message)) break;
    if (!message.model().empty() || !message.tables().empty() || !message.device().empty()) {
      return Invalid("model, tables and device belong in the stream's first message only");
    }
  }
  if (cancelled()) return absl::CancelledError("the load was cancelled");
  SW_ASSIGN_OR_RETURN(std::unique_ptr<embedding::Model> model, std::move(builder).Finish());
  Describe(*services.models.Publish(std::move(model)), *response.mutable_model());
  return absl::OkStatus();
}

}  // namespace sidewarp::server
