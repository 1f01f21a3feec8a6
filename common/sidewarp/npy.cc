#include "sidewarp/npy.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sidewarp/narrow_float.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// What follows `key` and its colon in the text of a Python dict. Empty if it is not there.
std::string_view ValueOf(std::string_view dict, std::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  if (colon == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(dict.substr(colon + 1));
}

std::optional<Shape> ParseShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) return std::nullopt;
  Shape shape;
  for (std::string_view extent :
       absl::StrSplit(text.substr(1, end - 1), ',', absl::SkipWhitespace())) {
    absl::ConsumeSuffix(&extent, "L");  // Python 2 wrote long integers so.
    if (!absl::SimpleAtoi(extent, &shape.emplace_back())) return std::nullopt;
  }
  return shape;
}

// `text` starts with the value of "descr", such as '<f4'.
absl::Status ParseType(const InputFile& file, std::string_view text, NpyHeader& header) {
  if (text.starts_with('[')) return file.Error("has named fields; save one of them by itself");
  text.remove_prefix(1);
  const std::string_view descr = text.substr(0, text.find_first_of("'\""));
  std::string_view type = descr;
  header.big_endian = type.starts_with('>');
  if (type.find_first_of("<>=|") == 0) type.remove_prefix(1);
  for (const std::string_view known :
       {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"}) {
    if (type != known) continue;
    header.kind = type[0];
    header.width = type[1] - '0';
    return absl::OkStatus();
  }
  if (type == "O") {
    return file.Error(
        "holds pickled Python objects, which are never loaded; save a rectangular array of "
        "numbers");
  }
  return file.Error(absl::StrCat("has the type '", absl::CHexEscape(descr.substr(0, 32)), "'",
                                 type == "V2" ? ", as NumPy saves bfloat16" : "",
                                 "; save it again after .astype('float32')"));
}

absl::StatusOr<NpyHeader> ReadHeader(const InputFile& file) {
  SW_ASSIGN_OR_RETURN(const std::string start, file.ReadUpTo(0, 12));
  if (start.starts_with("PK\x03\x04")) {
    return file.Error(
        "is a zip archive, as numpy.savez and torch.save write; save one array with numpy.save");
  }
  if (start.starts_with("\x80")) {
    return file.Error("is a Python pickle, which is never loaded; save the array with numpy.save");
  }
  if (!start.starts_with(kMagic) && start.size() > 8 && start[8] == '{') {
    return file.Error(
        "seems to be a safetensors file; give it without a table's name, and not as *.npy");
  }
  if (!start.starts_with(kMagic)) {
    return file.Error("is not a .npy file; save the array with numpy.save");
  }
  absl::Status truncated = file.Error("is truncated within its header");
  if (start.size() < 12) return truncated;
  const int version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3) {
    return file.Error(absl::StrCat("has format version ", version, "; 1 to 3 can be read"));
  }
  const size_t dict_offset = version == 1 ? 10 : 12;
  uint32_t dict_size = 0;
  std::memcpy(&dict_size, &start[8], dict_offset - 8);
  NpyHeader header = {.data_offset = dict_offset + dict_size};
  if (header.data_offset > file.size()) return truncated;
  SW_ASSIGN_OR_RETURN(const std::string dict, file.ReadUpTo(dict_offset, dict_size));

  const std::string_view type = ValueOf(dict, "descr");
  const std::string_view order = ValueOf(dict, "fortran_order");
  const std::optional<Shape> shape = ParseShape(ValueOf(dict, "shape"));
  header.fortran_order = order.starts_with("True");
  if (type.empty() || !shape || !(header.fortran_order || order.starts_with("False"))) {
    return file.Error("is damaged: its header needs a descr, a fortran_order and a shape");
  }
  header.shape = *shape;
  SW_RETURN_IF_ERROR(ParseType(file, type, header));
  return header;
}

std::vector<std::byte> ToRowMajor(const std::vector<std::byte>& columns, const Shape& shape,
                                  size_t width) {
  Shape strides(shape.size(), static_cast<int64_t>(width));
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  std::vector<std::byte> rows(columns.size());
  Shape index(shape.size(), 0);
  int64_t from = 0;
  for (size_t to = 0; to < rows.size(); to += width) {
    std::memcpy(&rows[to], &columns[from], width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return rows;
}

// Replaces each element by `convert` of its bits.
template <class Convert>
void ConvertElements(std::vector<std::byte>& bytes, size_t width, Convert convert) {
  const size_t count = bytes.size() / width;
  std::vector<std::byte> converted(count * sizeof convert(0));
  for (size_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    const auto value = convert(bits);
    std::memcpy(&converted[i * sizeof value], &value, sizeof value);
  }
  bytes = std::move(converted);
}

DType TypeToRead(const NpyHeader& header, bool keep_bytes) {
  if (header.kind == 'b') return DType::kBool;
  if (header.kind == 'f') return header.width == 2 ? DType::kFloat16 : DType::kFloat32;
  if (header.kind == 'u' && header.width == 1 && keep_bytes) return DType::kUint8;
  return header.kind == 'i' && header.width == 4 ? DType::kInt32 : DType::kInt64;
}

// False if a number does not fit.
bool ConvertTo(DType dtype, const NpyHeader& header, std::vector<std::byte>& bytes) {
  if (header.kind == 'f' && header.width == 8) {
    ConvertElements(bytes, 8,
                    [](uint64_t b) { return static_cast<float>(std::bit_cast<double>(b)); });
  }
  const bool is_signed = header.kind == 'i';
  if (dtype != DType::kInt64 || (is_signed && header.width == 8)) return true;
  const size_t spare_bits = is_signed ? 64 - 8 * header.width : 0;
  bool fits = true;
  ConvertElements(bytes, header.width, [&](uint64_t bits) {
    fits = fits && bits <= INT64_MAX;
    return static_cast<int64_t>(bits << spare_bits) >> spare_bits;
  });
  return fits;
}

size_t CountRows(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }

}  // namespace

absl::StatusOr<NpyFile> NpyFile::Open(const std::string& path, bool keep_bytes) {
  SW_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  SW_ASSIGN_OR_RETURN(const NpyHeader header, ReadHeader(file));
  const std::optional<size_t> count = ByteSize(DType::kBool, header.shape);
  if (!count) return file.Error(absl::StrCat("has the impossible shape ", ShapeText(header.shape)));
  const size_t size = *count * header.width;
  if (const size_t present = file.size() - header.data_offset; present != size) {
    return file.Error(absl::StrCat(present < size ? "is truncated" : "holds more than one array",
                                   ": its shape ", ShapeText(header.shape), " calls for ", size,
                                   " bytes of data, and it has ", present));
  }
  return NpyFile(std::move(file), header, TypeToRead(header, keep_bytes));
}

absl::StatusOr<std::vector<std::byte>> NpyFile::ReadRows(size_t first, size_t count) const {
  if (count == 0) return std::vector<std::byte>();
  const size_t rows = CountRows(shape());
  const size_t row_bytes = (file_.size() - header_.data_offset) / rows;
  std::vector<std::byte> bytes(count * row_bytes);
  // In Fortran order, each element of a row lies in a column of its own.
  const size_t unit = header_.fortran_order && count < rows ? header_.width : row_bytes;
  for (size_t at = 0; at < row_bytes; at += unit) {
    SW_RETURN_IF_ERROR(file_.Read(header_.data_offset + at * rows + first * unit,
                                  std::span(bytes).subspan(at * count, unit * count)));
  }
  for (size_t at = 0; header_.big_endian && at < bytes.size(); at += header_.width) {
    std::ranges::reverse(std::span(bytes).subspan(at, header_.width));
  }
  if (header_.fortran_order && shape().size() > 1) {
    Shape part = shape();
    part[0] = static_cast<int64_t>(count);
    bytes = ToRowMajor(bytes, part, header_.width);
  }
  if (!ConvertTo(dtype_, header_, bytes)) {
    return Error("holds a uint64 that is too large for int64; save ids after .view('int64')");
  }
  return bytes;
}

absl::StatusOr<NpyArray> ReadNpy(const std::string& path) {
  SW_ASSIGN_OR_RETURN(const NpyFile file, NpyFile::Open(path));
  SW_ASSIGN_OR_RETURN(std::vector<std::byte> bytes, file.ReadRows(0, CountRows(file.shape())));
  return NpyArray{file.dtype(), file.shape(), std::move(bytes)};
}

absl::Status WriteNpy(const std::string& path, DType dtype, const Shape& shape,
                      std::span<const std::byte> bytes) {
  if (dtype == DType::kBFloat16 || dtype == DType::kFloat8E4M3) {
    const std::vector<float> widened = DecodeFloats(bytes, dtype);
    return WriteNpy(path, DType::kFloat32, shape, std::as_bytes(std::span(widened)));
  }
  // "float", "int" and "bool" start with the letters of their kinds.
  std::string dict = absl::StrCat("{'descr': '<", NameOf(dtype).substr(0, 1), SizeOf(dtype),
                                  "', 'fortran_order': False, 'shape': (");
  for (const int64_t extent : shape) absl::StrAppend(&dict, extent, ", ");
  dict += ")}";
  dict.append(63 - (10 + dict.size()) % 64, ' ') += '\n';  // The data starts at a multiple of 64.
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)};
  header += dict;

  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, path);
  const bool written = std::fwrite(header.data(), header.size(), 1, file) == 1 &&
                       (bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1);
  return std::fclose(file) == 0 && written ? absl::OkStatus() : absl::ErrnoToStatus(errno, path);
}

}  // namespace sidewarp
