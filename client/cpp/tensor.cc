#include "sidewarp/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "client/cpp/tensor_memory.h"
#include "sidewarp/narrow_float.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

class HeapMemory final : public internal::Memory {
 public:
  explicit HeapMemory(size_t size) {
    // Faulting in small pages takes longer than filling them from the network.
    const bool huge = size >= 2 * kHugePage;
    const size_t alignment = huge ? kHugePage : alignof(std::max_align_t);
    size = internal::RoundUp(std::max<size_t>(size, 1), alignment);
    data_ = std::aligned_alloc(alignment, size);
    if (huge && data_ != nullptr) madvise(data_, size, MADV_HUGEPAGE);
  }
  HeapMemory(const HeapMemory&) = delete;
  HeapMemory& operator=(const HeapMemory&) = delete;
  ~HeapMemory() override { std::free(data_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_;
};

}  // namespace

absl::StatusOr<size_t> internal::CheckedByteSize(DType dtype, const Shape& shape) {
  if (const std::optional<size_t> size = ByteSize(dtype, shape)) return *size;
  return absl::InvalidArgumentError(
      absl::StrFormat("shape is %s; no extent may be negative, and a tensor has at most %d bytes",
                      ShapeText(shape), kMaxTensorBytes));
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Shape shape) {
  SW_ASSIGN_OR_RETURN(const size_t size, internal::CheckedByteSize(dtype, shape));
  auto memory = std::make_shared<HeapMemory>(size);
  const std::span<std::byte> bytes(memory->data(), size);
  if (bytes.data() == nullptr) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "this process has no room for the %d bytes of a tensor %s", size, ShapeText(shape)));
  }
  return internal::Memory::MakeTensor(dtype, std::move(shape), bytes, std::move(memory));
}

absl::StatusOr<Tensor> Tensor::FromFloats(std::span<const float> values, DType dtype, Shape shape) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kBFloat16) {
    return absl::InvalidArgumentError(
        absl::StrFormat("dtype is %s; it must be float32, float16 or bfloat16", NameOf(dtype)));
  }
  if (ByteSize(dtype, shape) != values.size() * SizeOf(dtype)) {
    return absl::InvalidArgumentError(absl::StrFormat("shape is %s, which does not hold %d values",
                                                      ShapeText(shape), values.size()));
  }
  SW_ASSIGN_OR_RETURN(Tensor tensor, Allocate(dtype, std::move(shape)));
  std::ranges::copy(EncodeFloats(values, dtype), tensor.mutable_bytes().begin());
  return tensor;
}

absl::StatusOr<Tensor> Tensor::View(DType dtype, Shape shape, size_t offset) const {
  SW_ASSIGN_OR_RETURN(const size_t size, internal::CheckedByteSize(dtype, shape));
  if (offset > bytes_.size() || size > bytes_.size() - offset || offset % SizeOf(dtype) != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the view is %s %s at offset %d; it must start at a whole element and end within the "
        "tensor's %d bytes",
        NameOf(dtype), ShapeText(shape), offset, bytes_.size()));
  }
  return Tensor(dtype, std::move(shape), bytes_.subspan(offset, size), memory_, writable_);
}

bool Tensor::on_gpu() const { return memory_ != nullptr && memory_->AsGpuMemory() != nullptr; }

std::vector<float> Tensor::ToFloats() const {
  CHECK(!on_gpu()) << "ToFloats needs a tensor in host memory";
  return DecodeFloats(bytes_, dtype_);
}

}  // namespace sidewarp
