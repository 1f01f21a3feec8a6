#include "server/base/tensor.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/strings/str_join.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

size_t SizeOf(const Bytes& bytes) {
  const auto* range = std::get_if<BufferRange>(&bytes);
  return range != nullptr ? range->size : std::get<absl::Cord>(bytes).size();
}

void CopyBytes(const Bytes& bytes, std::byte* to) {
  if (const auto* range = std::get_if<BufferRange>(&bytes)) {
    std::copy_n(range->data(), range->size, to);
    return;
  }
  for (std::string_view chunk : std::get<absl::Cord>(bytes).Chunks()) {
    to = std::ranges::copy(std::as_bytes(std::span(chunk)), to).out;
  }
}

absl::StatusOr<size_t> ResultSize(std::string_view field, DType dtype, const Shape& shape) {
  if (const std::optional<size_t> size = ByteSize(dtype, shape)) return *size;
  return absl::ResourceExhaustedError(absl::StrCat(field, " would have shape ", ShapeText(shape),
                                                   "; a tensor has at most 2^48 bytes"));
}

absl::Status NoRoomError(std::string_view field, size_t size, const Destination& destination) {
  if (destination.range) {
    return Invalid(field, "_placement has ", destination.room(), " bytes; the result needs ", size);
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      field, " would be ", BytesText(size), ", and a reply on this transport carries at most ",
      BytesText(destination.room()), "; set ", field, "_placement"));
}

absl::Status CheckType(std::string_view field, DType dtype, std::initializer_list<DType> allowed) {
  if (std::ranges::find(allowed, dtype) != allowed.end()) return absl::OkStatus();
  const auto name = [](std::string* text, DType type) { text->append(NameOf(type)); };
  return Invalid(field, " has type ", NameOf(dtype), "; it must be ",
                 absl::StrJoin(allowed, " or ", name));
}

absl::Status CheckRank(const Tensor& tensor, size_t rank, std::string_view axes) {
  if (tensor.shape.size() == rank) return absl::OkStatus();
  return Invalid(tensor.field, " has shape ", ShapeText(tensor.shape), "; it must be ", axes);
}

absl::Status CheckIndexList(const Tensor& tensor) {
  SW_RETURN_IF_ERROR(CheckType(tensor.field, tensor.dtype, {DType::kInt32, DType::kInt64}));
  const auto* range = std::get_if<BufferRange>(&tensor.bytes);
  if (range != nullptr && !range->buffer->gpu().empty()) {
    return Invalid(tensor.field, " is in GPU memory; it must be in host memory, to be checked");
  }
  return CheckRank(tensor, 1, "one axis");
}

void ReadIndexList(const Tensor& tensor, std::span<int64_t> into) {
  auto* raw = reinterpret_cast<std::byte*>(into.data());
  CopyBytes(tensor.bytes, raw);
  if (tensor.dtype == DType::kInt64) return;
  // From the end, so that no number is overwritten before it is widened.
  for (size_t i = into.size(); i-- > 0;) {
    int32_t narrow = 0;
    std::memcpy(&narrow, raw + i * sizeof narrow, sizeof narrow);
    into[i] = narrow;
  }
}

absl::Status CheckRisesTo(std::string_view field, std::span<const int64_t> starts, int64_t total,
                          std::string_view things) {
  const auto broken = [&](size_t at) {
    return Invalid(field, "[", at, "] is ", starts[at], "; ", field,
                   " must rise from 0 to the number of ", things, ", ", total);
  };
  if (starts.front() != 0) return broken(0);
  for (size_t i = 1; i < starts.size(); ++i) {
    if (starts[i] < starts[i - 1] || starts[i] > total) return broken(i);
  }
  return starts.back() == total ? absl::OkStatus() : broken(starts.size() - 1);
}

}  // namespace sidewarp::server
