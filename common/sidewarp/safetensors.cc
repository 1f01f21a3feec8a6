#include "sidewarp/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <tuple>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr std::string_view kUnknownKindPayload = "sidewarp/unknown-kind-of-file";

// Only keys are U64, and they keep their bits. A type is written under its first name.
constexpr std::pair<std::string_view, DType> kTypeNames[] = {
    {"F32", DType::kFloat32},        {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16},
    {"F8_E4M3", DType::kFloat8E4M3}, {"I32", DType::kInt32},   {"I64", DType::kInt64},
    {"BOOL", DType::kBool},          {"U8", DType::kUint8},    {"U64", DType::kInt64}};

std::optional<DType> DTypeNamed(std::string_view name) {
  for (const auto& [known, dtype] : kTypeNames) {
    if (name == known) return dtype;
  }
  return std::nullopt;
}

// What a file that starts with `start`, and is no safetensors file, seems to be instead.
std::optional<std::string_view> Diagnose(std::string_view start) {
  if (start.starts_with("PK\x03\x04")) {
    return "is a zip archive, as torch.save and numpy.savez write; save the tensors with "
           "safetensors.torch.save_file instead";
  }
  if (start.starts_with("\x80")) {
    return "is a Python pickle, which is never loaded; save the tensors with "
           "safetensors.torch.save_file instead";
  }
  if (start.starts_with("\x93NUMPY")) {
    return "is a .npy file; give it a name that ends in .npy";
  }
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer; fetch the real file with `git lfs pull`";
  }
  if (start.starts_with("{")) return "is JSON, perhaps an index; give it a name that ends in .json";
  return std::nullopt;
}

absl::Status NotSafetensorsError(const InputFile& file, std::string_view start) {
  if (const std::optional<std::string_view> kind = Diagnose(start)) return file.Error(*kind);
  absl::Status error =
      file.Error("is not a safetensors file, which starts with a length and a JSON header");
  error.SetPayload(kUnknownKindPayload, absl::Cord());
  return error;
}

// One tensor as the header gives it.
struct Claim {
  std::string name;
  std::string dtype;
  Shape shape;
  size_t begin = 0;
  size_t end = 0;
};

std::optional<Shape> NaturalNumbers(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  Shape numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() || number.get<int64_t>() < 0) return std::nullopt;
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

// In the order of their data.
absl::StatusOr<std::vector<Claim>> ParseClaims(const InputFile& file, const Json& header) {
  if (!header.is_object()) return file.Error("its header is not valid JSON; the file is damaged");
  std::vector<Claim> claims;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto dtype = fields.find("dtype");
    const std::optional<Shape> shape = NaturalNumbers(fields, "shape");
    const std::optional<Shape> range = NaturalNumbers(fields, "data_offsets");
    if (dtype == fields.end() || !dtype->is_string() || !shape || !range || range->size() != 2 ||
        range->front() > range->back()) {
      return file.Error(absl::StrFormat(
          "tensor '%s' needs a dtype, a shape of whole numbers and two rising data_offsets", name));
    }
    claims.push_back({.name = name,
                      .dtype = dtype->get<std::string>(),
                      .shape = *shape,
                      .begin = static_cast<size_t>(range->front()),
                      .end = static_cast<size_t>(range->back())});
  }
  std::ranges::stable_sort(claims, {}, [](const Claim& c) { return std::tie(c.begin, c.end); });
  return claims;
}

}  // namespace

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const std::string& path) {
  SW_ASSIGN_OR_RETURN(InputFile input, InputFile::Open(path));
  SafetensorsFile file(std::move(input));
  SW_RETURN_IF_ERROR(file.ReadHeader());
  return file;
}

absl::Status SafetensorsFile::ReadHeader() {
  SW_ASSIGN_OR_RETURN(const std::string start, file_.ReadUpTo(0, 32));
  uint64_t header_size = 0;
  std::memcpy(&header_size, start.data(), std::min(start.size(), kLengthBytes));
  if (start.size() <= kLengthBytes || start[kLengthBytes] != '{' || header_size > kMaxHeaderBytes) {
    return NotSafetensorsError(file_, start);
  }
  const size_t data_start = kLengthBytes + header_size;
  if (data_start > file_.size()) {
    return file_.Error(absl::StrFormat("is truncated: it has %d bytes, and its header needs %d",
                                       file_.size(), data_start));
  }
  SW_ASSIGN_OR_RETURN(const std::string text, file_.ReadUpTo(kLengthBytes, header_size));
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  SW_ASSIGN_OR_RETURN(const std::vector<Claim> claims, ParseClaims(file_, header));
  if (const auto metadata = header.find("__metadata__"); metadata != header.end()) {
    for (const auto& [key, value] : metadata->items()) {
      if (value.is_string()) metadata_[key] = value.get<std::string>();
    }
  }

  const Claim* previous = nullptr;
  for (const Claim& claim : claims) {
    const size_t size = claim.end - claim.begin;
    const std::optional<DType> dtype = DTypeNamed(claim.dtype);
    if (dtype && ByteSize(*dtype, claim.shape) != size) {
      return file_.Error(
          absl::StrFormat("tensor '%s' is %s %s, which does not match the %d bytes of its offsets",
                          claim.name, claim.dtype, ShapeText(claim.shape), size));
    }
    if (data_start + claim.end > file_.size()) {
      return file_.Error(absl::StrFormat("is truncated: it has %d bytes, and tensor '%s' needs %d",
                                         file_.size(), claim.name, data_start + claim.end));
    }
    if (size > 0) {
      if (previous != nullptr && previous->end > claim.begin) {
        return file_.Error(absl::StrFormat("the offsets of tensors '%s' and '%s' overlap",
                                           previous->name, claim.name));
      }
      previous = &claim;
    }
    tensors_.push_back({claim.name, dtype ? std::string(NameOf(*dtype)) : claim.dtype, dtype,
                        claim.shape, size, data_start + claim.begin});
  }
  return absl::OkStatus();
}

absl::Status SafetensorsFile::Read(const Entry& tensor, size_t offset,
                                   std::span<std::byte> into) const {
  if (offset > tensor.size || into.size() > tensor.size - offset) {
    return file_.Error(absl::StrFormat("%d bytes at offset %d are outside tensor '%s' of %d bytes",
                                       into.size(), offset, tensor.name, tensor.size));
  }
  return file_.Read(tensor.file_offset + offset, into);
}

bool IsUnknownKindOfFile(const absl::Status& status) {
  return status.GetPayload(kUnknownKindPayload).has_value();
}

std::string_view SafetensorsName(DType dtype) {
  return std::ranges::find(kTypeNames, dtype, [](const auto& type) { return type.second; })->first;
}

}  // namespace sidewarp
