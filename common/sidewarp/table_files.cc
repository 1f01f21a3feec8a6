#include "sidewarp/table_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sidewarp/npy.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

// Gives the bytes of `count` whole rows.
using RowReader = std::function<absl::StatusOr<std::vector<std::byte>>(size_t first, size_t count)>;

ByteReader AtAnyOffset(size_t row_bytes, RowReader read) {
  return [row_bytes, read = std::move(read)](size_t offset, std::span<std::byte> into) {
    const size_t first = offset / row_bytes;
    const size_t end = (offset + into.size() + row_bytes - 1) / row_bytes;
    SW_ASSIGN_OR_RETURN(const std::vector<std::byte> rows, read(first, end - first));
    std::copy_n(&rows[offset % row_bytes], into.size(), into.data());
    return absl::OkStatus();
  };
}

absl::StatusOr<TableSource> OpenNpyTable(std::string name, const std::string& path,
                                         std::optional<RowFormat> packed) {
  SW_ASSIGN_OR_RETURN(NpyFile opened, NpyFile::Open(path, /*keep_bytes=*/packed.has_value()));
  const auto file = std::make_shared<const NpyFile>(std::move(opened));
  const Shape& shape = file->shape();
  if (shape.size() != 2) {
    return file->Error(
        absl::StrFormat("its shape is %s; a table has two axes, [rows, dim]", ShapeText(shape)));
  }
  const bool bytes = file->dtype() == DType::kUint8;
  const std::optional<RowFormat> format = bytes ? packed : RowFormatOf(file->dtype());
  if (!format) {
    return file->Error(
        "holds no floats; save it after .astype('float32'), or if it has packed rows of uint8, "
        "name their format");
  }
  const int64_t dim = bytes ? DimOfRow(*format, shape[1]) : shape[1];
  if (dim < 1) return file->Error("its rows have no elements");
  const size_t row_bytes = shape[1] * SizeOf(file->dtype());
  return TableSource{.spec = {.name = std::move(name),
                              .dtype = file->dtype(),
                              .rows = shape[0],
                              .dim = dim,
                              .format = format,
                              .row_bytes = static_cast<int64_t>(row_bytes)},
                     .rows = AtAnyOffset(row_bytes, [file](size_t first, size_t count) {
                       return file->ReadRows(first, count);
                     })};
}

std::optional<std::string_view> TorchRecTable(std::string_view name) {
  constexpr std::string_view kBefore = "embedding_bags.";
  constexpr std::string_view kAfter = ".weight";
  const size_t at = name.rfind(kBefore);
  if (at == std::string_view::npos || (at > 0 && name[at - 1] != '.')) return std::nullopt;
  name.remove_prefix(at + kBefore.size());
  if (name.size() <= kAfter.size() || !name.ends_with(kAfter)) return std::nullopt;
  return name.substr(0, name.size() - kAfter.size());
}

// A tensor, and the file that it is in.
struct FileTensor {
  std::shared_ptr<const SafetensorsFile> file;
  const SafetensorsFile::Entry* entry;

  ByteReader reader() const {
    return [*this](size_t offset, std::span<std::byte> into) {
      return file->Read(*entry, offset, into);
    };
  }
  absl::Status Breaks(std::string_view rule) const {
    return file->Error(absl::StrFormat("tensor '%s' is %s %s; %s", entry->name, entry->type_name,
                                       ShapeText(entry->shape), rule));
  }
};

// A file does not say how many bits its codes have, and a wrong guess would load well. But a row's
// range is spread over all codes, so only rows of int8 nearly always have a byte 0 and a byte 255.
absl::StatusOr<bool> HasInt8Codes(const FileTensor& codes) {
  const size_t width = codes.entry->shape[1];
  std::vector<uint8_t> sample(std::min({codes.entry->size, 256 * width, size_t{1} << 20}));
  SW_RETURN_IF_ERROR(codes.reader()(0, std::as_writable_bytes(std::span(sample))));
  int varied = 0;
  int spanning = 0;
  for (size_t at = 0; width > 0 && at + width <= sample.size(); at += width) {
    const auto [low, high] = std::ranges::minmax(std::span(&sample[at], width));
    varied += low != high ? 1 : 0;
    spanning += low == 0 && high == 255 ? 1 : 0;
  }
  return 10 * spanning > 9 * varied;
}

// The tensors of some safetensors files, which may spread one table's parts among them.
class Shards {
 public:
  explicit Shards(std::optional<RowFormat> packed) : packed_(packed) {}

  absl::Status AddFile(const std::string& path);
  absl::Status AddIndex(const std::string& path);
  absl::Status FindTables(std::vector<TableSource>& tables) const;

 private:
  const FileTensor* Beside(const FileTensor& table, std::string_view suffix) const {
    const auto found = positions_.find(absl::StrCat(table.entry->name, suffix));
    return found == positions_.end() ? nullptr : &tensors_[found->second];
  }
  bool IsTable(const FileTensor& tensor) const;
  absl::Status ReadSettings(const FileTensor& tensor, TableSpec& spec) const;
  absl::Status SetRows(const FileTensor& tensor, TableSource& table) const;
  absl::Status JoinScales(const FileTensor& codes, TableSource& table) const;
  absl::Status SetKeysAndMoments(const FileTensor& tensor, TableSource& table) const;

  std::optional<RowFormat> packed_;
  std::vector<FileTensor> tensors_;
  absl::flat_hash_map<std::string, size_t> positions_;
  nlohmann::json settings_ = nlohmann::json::object();  // Of exported tables, by name.
};

absl::Status Shards::AddFile(const std::string& path) {
  SW_ASSIGN_OR_RETURN(SafetensorsFile opened, SafetensorsFile::Open(path));
  const auto file = std::make_shared<const SafetensorsFile>(std::move(opened));
  for (const SafetensorsFile::Entry& entry : file->tensors()) {
    if (!positions_.emplace(entry.name, tensors_.size()).second) {
      return file->Error(absl::StrFormat("tensor '%s' is in another file too", entry.name));
    }
    tensors_.push_back({file, &entry});
  }
  const auto text = file->metadata().find(kTablesMetadata);
  if (text == file->metadata().end()) return absl::OkStatus();
  auto settings = nlohmann::json::parse(text->second, nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object()) {
    return file->Error(absl::StrCat("its metadata '", kTablesMetadata, "' is no JSON object"));
  }
  // Moved, since a copy would recurse as deeply as the file nests.
  for (auto& [name, table] : settings.items()) settings_[name] = std::move(table);
  return absl::OkStatus();
}

absl::Status Shards::AddIndex(const std::string& path) {
  SW_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  SW_ASSIGN_OR_RETURN(const std::string text, file.ReadUpTo(0, SafetensorsFile::kMaxHeaderBytes));
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    return file.Error("is no index of safetensors files, which is JSON with a 'weight_map'");
  }
  absl::btree_set<std::string> shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || shard.get<std::string>().find('/') != std::string::npos) {
      return file.Error(absl::StrFormat("tensor '%s' must be in a file beside the index", tensor));
    }
    shards.insert(shard.get<std::string>());
  }
  for (const std::string& shard : shards) {
    SW_RETURN_IF_ERROR(AddFile(std::filesystem::path(path).replace_filename(shard)));
  }
  for (const auto& [tensor, shard] : map->items()) {
    if (positions_.contains(tensor)) continue;
    return file.Error(absl::StrFormat("lists tensor '%s', which %s does not have", tensor,
                                      shard.get<std::string>()));
  }
  return absl::OkStatus();
}

// Biases, counters, positions and masks are no tables, and are passed over.
bool Shards::IsTable(const FileTensor& tensor) const {
  const SafetensorsFile::Entry& entry = *tensor.entry;
  if (TorchRecTable(entry.name) || settings_.contains(entry.name)) return true;
  if (entry.name.ends_with("weight_qscale") || entry.name.ends_with("weight_qbias")) return false;
  return entry.shape.size() == 2 && entry.dtype != DType::kInt32 && entry.dtype != DType::kInt64 &&
         entry.dtype != DType::kBool;
}

absl::Status Shards::ReadSettings(const FileTensor& tensor, TableSpec& spec) const {
  const auto settings = settings_.find(tensor.entry->name);
  if (settings == settings_.end()) return absl::OkStatus();
  bool sound = settings->is_object();
  const auto number = [&](const char* key) -> std::optional<int64_t> {
    const auto value = settings->find(key);
    if (value == settings->end()) return std::nullopt;
    sound = sound && value->is_number_unsigned() && value->get<uint64_t>() <= kMaxTensorBytes;
    return sound ? value->get<int64_t>() : 0;
  };
  spec.dim = number("dim").value_or(0);
  spec.capacity = number("capacity").value_or(0);
  spec.cache_rows = number("cache_rows");
  const auto host = settings->find("in_host_memory");
  spec.in_host_memory = host != settings->end() && host->is_boolean() && host->get<bool>();
  if (const auto name = settings->find("format"); name != settings->end() && name->is_string()) {
    spec.format = RowFormatNamed(name->get<std::string>());
  }
  const SafetensorsFile::Entry& entry = *tensor.entry;
  if (sound && spec.format && entry.dtype == TensorTypeOf(*spec.format) &&
      RowBytes(*spec.format, spec.dim) ==
          entry.shape[1] * static_cast<int64_t>(SizeOf(*entry.dtype))) {
    spec.name = entry.name;
    return absl::OkStatus();
  }
  return tensor.Breaks(absl::StrCat("its entry in the metadata '", kTablesMetadata,
                                    "' must give a format and a dim that match"));
}

absl::Status Shards::SetRows(const FileTensor& tensor, TableSource& table) const {
  const SafetensorsFile::Entry& entry = *tensor.entry;
  TableSpec& spec = table.spec;
  const DType dtype = entry.dtype.value_or(DType::kBool);
  if (entry.shape.size() != 2 || (dtype != DType::kUint8 && !RowFormatOf(dtype))) {
    return tensor.Breaks(
        "a table has two axes and is float32, float16, bfloat16, float8 or packed rows of uint8");
  }
  spec.dtype = dtype;
  spec.rows = entry.shape[0];
  table.rows = tensor.reader();
  SW_RETURN_IF_ERROR(ReadSettings(tensor, spec));
  if (spec.format) return absl::OkStatus();
  if (dtype != DType::kUint8) {
    spec.format = RowFormatOf(dtype);
    spec.dim = entry.shape[1];
    return absl::OkStatus();
  }
  if (Beside(tensor, "_qscale") || Beside(tensor, "_qbias")) return JoinScales(tensor, table);
  if (!packed_) {
    return tensor.Breaks(
        "name the format of its packed rows, such as int8 for PyTorch's or fbgemm_int8 for "
        "TorchRec's (`sidewarp load --packed`)");
  }
  spec.format = packed_;
  spec.dim = DimOfRow(*packed_, entry.shape[1]);
  spec.row_bytes = entry.shape[1];
  return absl::OkStatus();
}

// TorchRec can save a quantised table's scales and biases apart from its codes.
absl::Status Shards::JoinScales(const FileTensor& codes, TableSource& table) const {
  constexpr size_t kHalf = 2;
  const RowFormat format = packed_.value_or(RowFormat::kFbgemmInt8);
  const std::array halves = {Beside(codes, "_qscale"), Beside(codes, "_qbias")};
  if (!halves[0] || !halves[1] || ElementsAt(format) == 0) {
    return codes.Breaks("it must have both a qscale and a qbias, and one of FBGEMM's formats");
  }
  for (const FileTensor* half : halves) {
    const std::optional<DType> dtype = half->entry->dtype;
    if (half->entry->size != table.spec.rows * kHalf ||
        (dtype != DType::kFloat16 && dtype != DType::kUint8)) {
      return half->Breaks(
          absl::StrCat("it must hold a float16 for each of ", table.spec.rows, " rows"));
    }
  }
  if (!packed_) {
    SW_ASSIGN_OR_RETURN(const bool is_int8, HasInt8Codes(codes));
    if (!is_int8) {
      return codes.Breaks(
          "its codes do not look like int8, so name their format, such as fbgemm_int4 (`sidewarp "
          "load --packed`)");
    }
  }
  const size_t row_bytes = codes.entry->shape[1] + 2 * kHalf;
  table.spec.format = format;
  table.spec.dim = DimOfRow(format, static_cast<int64_t>(row_bytes));
  const std::array<std::pair<ByteReader, size_t>, 3> fields = {
      {{halves[0]->reader(), kHalf},
       {halves[1]->reader(), kHalf},
       {codes.reader(), row_bytes - 2 * kHalf}}};
  table.rows = AtAnyOffset(
      row_bytes, [=](size_t first, size_t count) -> absl::StatusOr<std::vector<std::byte>> {
        std::vector<std::byte> rows(count * row_bytes);
        size_t at = 0;
        for (const auto& [read, width] : fields) {
          std::vector<std::byte> column(count * width);
          SW_RETURN_IF_ERROR(read(first * width, column));
          for (size_t row = 0; row < count; ++row) {
            std::copy_n(&column[row * width], width, &rows[row * row_bytes + at]);
          }
          at += width;
        }
        return rows;
      });
  return absl::OkStatus();
}

absl::Status Shards::SetKeysAndMoments(const FileTensor& tensor, TableSource& table) const {
  const auto set = [&](std::string_view suffix, DType dtype, ByteReader& reader) {
    const FileTensor* column = Beside(tensor, suffix);
    if (column == nullptr || IsTable(*column)) return absl::OkStatus();
    if (column->entry->dtype != dtype || column->entry->shape != Shape{table.spec.rows}) {
      return column->Breaks(absl::StrFormat("it must be %s [%d]", NameOf(dtype), table.spec.rows));
    }
    reader = column->reader();
    return absl::OkStatus();
  };
  SW_RETURN_IF_ERROR(set(kKeysSuffix, DType::kInt64, table.keys));
  SW_RETURN_IF_ERROR(set(kMomentsSuffix, DType::kFloat32, table.moments));
  table.spec.keyed = table.keys != nullptr;
  table.spec.has_moments = table.moments != nullptr;
  return absl::OkStatus();
}

absl::Status Shards::FindTables(std::vector<TableSource>& tables) const {
  absl::flat_hash_map<std::string, std::string_view> origins;
  for (const FileTensor& tensor : tensors_) {
    if (!IsTable(tensor)) continue;
    const std::string& name = tensor.entry->name;
    TableSource& table = tables.emplace_back();
    table.spec.name = TorchRecTable(name).value_or(name);
    SW_RETURN_IF_ERROR(SetRows(tensor, table));
    SW_RETURN_IF_ERROR(SetKeysAndMoments(tensor, table));
    if (!StreamBytesOf(table.spec)) return tensor.Breaks("a row has from 1 to 2^31 - 1 elements");
    if (const auto [first, is_new] = origins.emplace(table.spec.name, name); !is_new) {
      return tensor.file->Error(absl::StrFormat("tensors '%s' and '%s' both name the table '%s'",
                                                first->second, name, table.spec.name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TableSource::Read(size_t offset, std::span<std::byte> into) const {
  const TableBytes sizes = StreamBytesOf(spec).value_or(TableBytes());
  for (const auto& [read, size] : {std::pair(&keys, sizes.keys), std::pair(&rows, sizes.rows),
                                   std::pair(&moments, sizes.moments)}) {
    const size_t start = std::min(offset, size);
    const size_t count = std::min(into.size(), size - start);
    if (count > 0) SW_RETURN_IF_ERROR((*read)(start, into.first(count)));
    offset -= start;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TableSource>> OpenTableFiles(std::span<const std::string> files,
                                                        std::optional<RowFormat> packed) {
  std::vector<TableSource> tables;
  Shards shards(packed);
  for (const std::string& file : files) {
    const size_t equals = file.find('=');
    // Folders such as epoch=3 are common.
    std::error_code ignored;
    const bool named = equals < file.find('/') && !std::filesystem::exists(file, ignored);
    const std::string path = named ? file.substr(equals + 1) : file;
    if (named || path.ends_with(".npy")) {
      std::string name =
          named ? file.substr(0, equals) : std::filesystem::path(path).stem().string();
      SW_ASSIGN_OR_RETURN(tables.emplace_back(), OpenNpyTable(std::move(name), path, packed));
    } else {
      SW_RETURN_IF_ERROR(path.ends_with(".json") ? shards.AddIndex(path) : shards.AddFile(path));
    }
  }
  SW_RETURN_IF_ERROR(shards.FindTables(tables));
  if (!tables.empty()) return tables;
  return absl::InvalidArgumentError(absl::StrCat(
      absl::StrJoin(files, ", "), ": holds no table; a table has two axes and is of a float type"));
}

}  // namespace sidewarp
