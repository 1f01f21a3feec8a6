#include "sidewarp/table_file_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_cat.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_files.h"

namespace sidewarp {
namespace {

struct PlannedTensor {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  size_t size;
  size_t offset = 0;
};

nlohmann::json SettingsOf(const TableSpec& table, RowFormat format) {
  nlohmann::json settings = {{"format", NameOf(format)}, {"dim", table.dim}};
  if (table.keyed) settings["capacity"] = table.capacity;
  if (table.in_host_memory) settings["in_host_memory"] = true;
  if (table.cache_rows) settings["cache_rows"] = *table.cache_rows;
  return settings;
}

// Sets `tensors`, in the order of a stream, with their offsets from the header's end.
absl::StatusOr<std::string> PlanFile(std::span<const TableSpec> tables,
                                     std::vector<PlannedTensor>& tensors) {
  auto settings = nlohmann::json::object();
  for (const TableSpec& table : tables) {
    const std::optional<RowFormat> format = FormatOf(table);
    const std::optional<TableBytes> sizes = StreamBytesOf(table);
    if (!format || !sizes) {
      return absl::InvalidArgumentError(
          absl::StrCat("table '", table.name, "' has a format that this client does not know"));
    }
    settings[table.name] = SettingsOf(table, *format);
    if (table.keyed) {
      tensors.push_back(
          {absl::StrCat(table.name, kKeysSuffix), DType::kInt64, {table.rows}, sizes->keys});
    }
    const int64_t columns = IsQuantised(*format) ? RowBytes(*format, table.dim) : table.dim;
    tensors.push_back({table.name, TensorTypeOf(*format), {table.rows, columns}, sizes->rows});
    if (table.has_moments) {
      tensors.push_back({absl::StrCat(table.name, kMomentsSuffix),
                         DType::kFloat32,
                         {table.rows},
                         sizes->moments});
    }
  }

  nlohmann::json header = {{"__metadata__", {{kTablesMetadata, settings.dump()}}}};
  size_t end = 0;
  // Wider elements first, so that a reader can map each tensor in place.
  for (const size_t width : {8, 4, 2, 1}) {
    for (PlannedTensor& tensor : tensors) {
      if (SizeOf(tensor.dtype) != width) continue;
      if (header.contains(tensor.name)) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the file would have the name '", tensor.name, "' twice; export its tables apart"));
      }
      tensor.offset = std::exchange(end, end + tensor.size);
      header[tensor.name] = {{"dtype", SafetensorsName(tensor.dtype)},
                             {"shape", tensor.shape},
                             {"data_offsets", {tensor.offset, end}}};
    }
  }
  std::string text = header.dump();
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

}  // namespace

TableFileWriter::~TableFileWriter() {
  if (!draft_path_.empty()) unlink(draft_path_.c_str());
}

absl::Status TableFileWriter::Start(std::span<const TableSpec> tables) {
  std::vector<PlannedTensor> tensors;
  SW_ASSIGN_OR_RETURN(const std::string header, PlanFile(tables, tensors));
  for (const PlannedTensor& tensor : tensors) {
    if (tensor.size > 0) gaps_.push_back({header.size() + tensor.offset, tensor.size});
  }
  std::ranges::reverse(gaps_);
  std::error_code ignored;
  if (std::filesystem::exists(path_, ignored) &&
      !std::filesystem::is_regular_file(path_, ignored)) {
    return absl::InvalidArgumentError(absl::StrCat(path_, ": is not a regular file; name one"));
  }
  std::string path = absl::StrCat(path_, ".", std::random_device()(), ".part");
  draft_ = FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!draft_.valid()) return absl::ErrnoToStatus(errno, path_);
  draft_path_ = std::move(path);
  return WriteAt(0, std::as_bytes(std::span(header)));
}

absl::Status TableFileWriter::WriteAt(size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(draft_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status TableFileWriter::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (gaps_.empty()) return absl::DataLossError(absl::StrCat(path_, ": there is too much data"));
    Gap& gap = gaps_.back();
    const size_t size = std::min(gap.size, bytes.size());
    SW_RETURN_IF_ERROR(WriteAt(gap.offset, bytes.first(size)));
    bytes = bytes.subspan(size);
    gap = {gap.offset + size, gap.size - size};
    if (gap.size == 0) gaps_.pop_back();
  }
  return absl::OkStatus();
}

absl::Status TableFileWriter::Finish() {
  if (draft_path_.empty() || !gaps_.empty()) {
    return absl::DataLossError(absl::StrCat(path_, ": the data ended early"));
  }
  if (fsync(draft_.get()) != 0 || std::rename(draft_path_.c_str(), path_.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, path_);
  }
  draft_path_.clear();
  return absl::OkStatus();
}

}  // namespace sidewarp
