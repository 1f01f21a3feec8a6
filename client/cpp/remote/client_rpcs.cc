// The methods of Client that always use gRPC.
#include <algorithm>
#include <future>
#include <stop_token>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "client/cpp/remote/grpc_route.h"
#include "client/cpp/router.h"
#include "sidewarp/client.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/service.pb.h"

namespace sidewarp {
namespace {

using internal::Connection;
using internal::DeadlineAfter;
using internal::Message;

constexpr size_t kRowPieceBytes = size_t{1} << 20;

// A handler for the end of an RPC, and the future in which it leaves the status.
std::pair<Connection::OnDone, std::future<absl::Status>> AwaitableEnd() {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  return {[promise = std::move(promise)](const absl::Status& status) mutable {
            promise.set_value(status);
          },
          std::move(future)};
}

absl::Status RunUnary(const Connection& connection, std::string_view method, const Message& request,
                      Message& reply, const CallOptions& options) {
  auto [on_done, end] = AwaitableEnd();
  connection.Unary({method, DeadlineAfter(options.timeout), options.stop}, request, reply,
                   std::move(on_done));
  return end.get();
}

ModelStatus DecodeModel(const v1::ModelStatus& model) {
  ModelStatus status = {.name = model.name(),
                        .version = model.version(),
                        .device = model.device(),
                        .size_bytes = model.size_bytes()};
  for (const v1::TableSpec& table : model.tables()) {
    status.tables.push_back(
        {table.name(), static_cast<DType>(table.dtype()), table.rows(), table.dim()});
  }
  return status;
}

// Stops early, with no error of its own, if the RPC has ended.
absl::Status WriteRows(internal::RpcWriter& writer, const std::vector<size_t>& sizes,
                       const Client::TableReader& read, const LoadOptions& options) {
  size_t total = 0;
  for (const size_t size : sizes) total += size;
  size_t sent = 0;
  for (size_t table = 0; table < sizes.size(); ++table) {
    for (size_t offset = 0; offset < sizes[table]; offset += kRowPieceBytes) {
      if (!writer.WaitForRoom()) return absl::OkStatus();
      const size_t size = std::min(kRowPieceBytes, sizes[table] - offset);
      auto bytes = std::make_unique_for_overwrite<char[]>(size);
      SW_RETURN_IF_ERROR(read(table, offset, std::as_writable_bytes(std::span(bytes.get(), size))));
      auto piece = std::make_unique<v1::PutTablesRequest>();
      const std::string_view data(bytes.get(), size);
      piece->set_data(absl::MakeCordFromExternal(data, [bytes = std::move(bytes)] {}));
      writer.Write(std::move(piece));
      sent += size;
      if (options.progress) options.progress(sent, total);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  if (address.find(':') == std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the address is '%s'; it must be HOST:PORT or unix:PATH", address));
  }
  if (options.bulk_connections < 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("bulk_connections is %d; it must be at least 1", options.bulk_connections));
  }
  auto grpc = std::make_shared<internal::GrpcRoute>(address, options);
  Client client(std::make_shared<internal::Router>(address, options, grpc), grpc);
  absl::Status status = client.Ping({}, {.timeout = options.connect_timeout}).status();
  if (status.ok()) return client;
  if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
  return absl::UnavailableError(
      absl::StrFormat("no server answers at %s; start sidewarp-server with --listen %s, or correct "
                      "the address (%s)",
                      address, address, status.message()));
}

absl::StatusOr<ModelStatus> Client::StreamTables(const std::string& model,
                                                 const std::vector<TableSpec>& tables,
                                                 const TableReader& read,
                                                 const LoadOptions& options) const {
  auto first = std::make_unique<v1::PutTablesRequest>();
  first->set_model(model);
  first->set_device(options.device);
  std::vector<size_t> sizes;
  for (const TableSpec& table : tables) {
    v1::TableSpec& spec = *first->add_tables();
    spec.set_name(table.name);
    spec.set_dtype(static_cast<v1::DataType>(table.dtype));
    spec.set_rows(table.rows);
    spec.set_dim(table.dim);
    // The server says what is wrong with an impossible shape.
    sizes.push_back(ByteSize(table.dtype, Shape{table.rows, table.dim}).value_or(0));
  }

  std::stop_source abandon;
  const std::stop_callback on_stop(options.stop, [&] { abandon.request_stop(); });
  ModelStatus loaded;
  auto [on_done, end] = AwaitableEnd();
  const auto writer = grpc_->connection().Stream<v1::PutTablesResponse>(
      {"PutTables", DeadlineAfter(options.timeout), abandon.get_token()},
      [&](const v1::PutTablesResponse& response) { loaded = DecodeModel(response.model()); },
      std::move(on_done));
  writer->Write(std::move(first));
  absl::Status status = WriteRows(*writer, sizes, read, options);
  if (status.ok() && !abandon.stop_requested()) {
    writer->Close();
  } else {
    abandon.request_stop();
  }
  status.Update(end.get());
  SW_RETURN_IF_ERROR(status);
  return loaded;
}

absl::StatusOr<ModelStatus> Client::PutTables(const std::string& model,
                                              const std::vector<Table>& tables,
                                              const LoadOptions& options) const {
  std::vector<TableSpec> specs;
  for (const auto& [name, rows] : tables) {
    if (rows.shape().size() != 2 || rows.on_gpu() ||
        ByteSize(rows.dtype(), rows.shape()) != rows.bytes().size()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "table '%s' is %s in %d bytes; it must be [rows, dim], whole and in host memory", name,
          ShapeText(rows.shape()), rows.bytes().size()));
    }
    specs.push_back({name, rows.dtype(), rows.shape()[0], rows.shape()[1]});
  }
  const auto read = [&](size_t table, size_t offset, std::span<std::byte> into) {
    std::ranges::copy(tables[table].rows.bytes().subspan(offset, into.size()), into.begin());
    return absl::OkStatus();
  };
  return StreamTables(model, specs, read, options);
}

absl::StatusOr<ModelStatus> Client::LoadTables(const std::string& model, const std::string& path,
                                               const LoadOptions& options) const {
  SW_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  SW_ASSIGN_OR_RETURN(const std::vector<SafetensorsFile::Entry> tables, EmbeddingTables(file));
  std::vector<TableSpec> specs;
  specs.reserve(tables.size());
  for (const SafetensorsFile::Entry& table : tables) {
    specs.push_back({table.name, table.dtype, table.shape[0], table.shape[1]});
  }
  const auto read = [&](size_t table, size_t offset, std::span<std::byte> into) {
    return file.Read(tables[table], offset, into);
  };
  return StreamTables(model, specs, read, options);
}

absl::Status Client::UnloadModel(const std::string& model, const CallOptions& options) const {
  v1::UnloadModelRequest request;
  request.set_model(model);
  v1::UnloadModelResponse response;
  return RunUnary(grpc_->connection(), "UnloadModel", request, response, options);
}

absl::StatusOr<ServerStatus> Client::GetStatus(const CallOptions& options) const {
  v1::GetStatusResponse response;
  SW_RETURN_IF_ERROR(
      RunUnary(grpc_->connection(), "GetStatus", v1::GetStatusRequest(), response, options));
  ServerStatus status = {.version = response.version()};
  for (const v1::DeviceStatus& device : response.devices()) {
    status.devices.push_back({.name = device.name(),
                              .model = device.model(),
                              .backend = device.backend(),
                              .reason = device.reason(),
                              .failure = device.failure(),
                              .queued_requests = device.queued_requests(),
                              .table_bytes = device.table_bytes(),
                              .table_bytes_limit = device.table_bytes_limit(),
                              .launched_requests = device.launched_requests(),
                              .launches = device.launches(),
                              .kv_page_bytes = device.kv_page_bytes(),
                              .kv_pages_used = device.kv_pages_used(),
                              .kv_pages_free = device.kv_pages_free(),
                              .kv_caches = device.kv_caches()});
  }
  for (const v1::ModelStatus& model : response.models()) {
    status.models.push_back(DecodeModel(model));
  }
  return status;
}

}  // namespace sidewarp
