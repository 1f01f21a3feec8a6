// The methods of Client that stream tables to the server and back.
#include <algorithm>
#include <stop_token>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/remote/grpc_route.h"
#include "client/cpp/remote/model_rpc.h"
#include "sidewarp/client.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_file_writer.h"
#include "sidewarp/table_files.h"

namespace sidewarp {
namespace {

using internal::AwaitableEnd;
using internal::DataBytesOf;
using internal::DeadlineAfter;
using internal::DecodeModel;
using internal::StreamSources;

constexpr size_t kRowPieceBytes = size_t{1} << 20;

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

bool IsWholeOnHost(const Tensor& tensor) {
  return !tensor.on_gpu() && ByteSize(tensor.dtype(), tensor.shape()) == tensor.bytes().size();
}

ByteReader ReaderOf(const Tensor& tensor) {
  return [bytes = tensor.bytes()](size_t offset, std::span<std::byte> into) {
    std::ranges::copy(bytes.subspan(offset, into.size()), into.begin());
    return absl::OkStatus();
  };
}

absl::StatusOr<TableSource> SourceOf(const Table& table, std::optional<RowFormat> packed) {
  const auto& [name, rows, keys] = table;
  if (rows.shape().size() != 2 || !IsWholeOnHost(rows)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "table '%s' is %s in %d bytes; it must be [rows, dim], whole and in host memory", name,
        ShapeText(rows.shape()), rows.bytes().size()));
  }
  TableSource source = {.spec = {name, rows.dtype(), rows.shape()[0], rows.shape()[1]},
                        .rows = ReaderOf(rows)};
  TableSpec& spec = source.spec;
  if (rows.dtype() == DType::kUint8 && packed) {
    spec.format = packed;
    spec.row_bytes = rows.shape()[1];
    spec.dim = DimOfRow(*packed, spec.row_bytes);
  }
  if (!keys.has_value()) return source;
  if (keys.dtype() != DType::kInt64 || keys.shape() != Shape{spec.rows} || !IsWholeOnHost(keys)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the keys of table '%s' are %s %s; they must be int64 [%d], whole and in host memory", name,
        NameOf(keys.dtype()), ShapeText(keys.shape()), spec.rows));
  }
  spec.keyed = true;
  source.keys = ReaderOf(keys);
  return source;
}

// Puts the messages of an export into a file.
class ExportReader {
 public:
  ExportReader(const std::string& path, const ExportOptions& options)
      : file_(path), options_(options) {}

  absl::Status Take(const v1::ExportModelResponse& message) {
    if (message.has_model()) {
      model_ = DecodeModel(message.model());
      for (const TableSpec& table : model_.tables) total_ += DataBytesOf(table);
      return file_.Start(model_.tables);
    }
    absl::CopyCordToString(message.data(), &piece_);
    SW_RETURN_IF_ERROR(file_.Append(std::as_bytes(std::span(piece_))));
    received_ += piece_.size();
    if (options_.progress) options_.progress(received_, total_);
    return absl::OkStatus();
  }

  absl::StatusOr<ModelStatus> Finish() {
    SW_RETURN_IF_ERROR(file_.Finish());
    return model_;
  }

 private:
  TableFileWriter file_;
  const ExportOptions& options_;
  ModelStatus model_;
  std::string piece_;
  size_t received_ = 0;
  size_t total_ = 0;
};

}  // namespace

absl::StatusOr<ModelStatus> internal::StreamSources(const Client& client, const std::string& model,
                                                    const std::vector<TableSource>& sources,
                                                    const LoadOptions& options) {
  std::vector<TableSpec> specs;
  specs.reserve(sources.size());
  for (const TableSource& source : sources) specs.push_back(source.spec);
  const auto read = [&](size_t table, size_t offset, std::span<std::byte> into) {
    return sources[table].Read(offset, into);
  };
  return client.StreamTables(model, specs, read, options);
}

absl::StatusOr<ModelStatus> Client::StreamTables(const std::string& model,
                                                 const std::vector<TableSpec>& tables,
                                                 const TableReader& read,
                                                 const LoadOptions& options) const {
  if (cluster_) return cluster_->StreamTables(model, tables, read, options);
  auto first = std::make_unique<v1::PutTablesRequest>();
  first->set_model(model);
  first->set_device(options.device);
  first->set_drop_previous(options.drop_previous);
  if (options.shard) internal::EncodeShard(*options.shard, *first->mutable_shard());
  std::vector<size_t> sizes;
  for (TableSpec table : tables) {
    if (options.configure) options.configure(table);
    EncodeTableSpec(table, *first->add_tables());
    sizes.push_back(DataBytesOf(table));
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
  std::vector<TableSource> sources;
  for (const Table& table : tables) {
    SW_ASSIGN_OR_RETURN(sources.emplace_back(), SourceOf(table, options.packed));
  }
  return StreamSources(*this, model, sources, options);
}

absl::StatusOr<ModelStatus> Client::LoadTables(const std::string& model,
                                               std::span<const std::string> files,
                                               const LoadOptions& options) const {
  SW_ASSIGN_OR_RETURN(const std::vector<TableSource> sources,
                      OpenTableFiles(files, options.packed));
  return StreamSources(*this, model, sources, options);
}

absl::StatusOr<ModelStatus> Client::LoadTables(const std::string& model, const std::string& path,
                                               const LoadOptions& options) const {
  return LoadTables(model, std::span(&path, 1), options);
}

absl::StatusOr<ModelStatus> Client::ExportModel(const std::string& model, const std::string& path,
                                                const ExportOptions& options) const {
  if (cluster_) return cluster_->ExportModel(model, path, options);
  auto request = std::make_unique<v1::ExportModelRequest>();
  request->set_model(model);
  request->mutable_tables()->Add(options.tables.begin(), options.tables.end());

  std::stop_source abandon;
  const std::stop_callback on_stop(options.stop, [&] { abandon.request_stop(); });
  ExportReader reader(path, options);
  absl::Status status;
  auto [on_done, end] = AwaitableEnd();
  const auto writer = grpc_->connection().Stream<v1::ExportModelResponse>(
      {"ExportModel", DeadlineAfter(options.timeout), abandon.get_token()},
      [&](const v1::ExportModelResponse& message) {
        if (status.ok()) status = reader.Take(message);
        if (!status.ok()) abandon.request_stop();
      },
      std::move(on_done));
  writer->Write(std::move(request));
  writer->Close();
  const absl::Status ended = end.get();
  SW_RETURN_IF_ERROR(status);
  SW_RETURN_IF_ERROR(ended);
  return reader.Finish();
}

}  // namespace sidewarp
