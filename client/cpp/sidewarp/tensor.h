// The tensors that calls take and return.
#ifndef SIDEWARP_TENSOR_H_
#define SIDEWARP_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/shape.h"

namespace sidewarp {
namespace internal {
class Memory;
}

// A handle to a dense, row-major tensor. Copies share the elements. A default one stands for "not
// given".
class Tensor {
 public:
  Tensor() = default;

  // Uninitialised, on the heap. Client::Allocate gives tensors that need not be copied.
  static absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape);

  // `values` rounded to float32, float16 or bfloat16.
  static absl::StatusOr<Tensor> FromFloats(std::span<const float> values, DType dtype, Shape shape);

  // Refers to the caller's memory, which must outlive the calls that use it. `elements` is a
  // vector, array or span; unless they are const, the tensor can be an output. A call fails if
  // their size does not match the shape.
  template <class Range>
  static Tensor Borrow(Range&& elements, DType dtype, Shape shape) {
    const std::span all(std::forward<Range>(elements));
    return Tensor(dtype, std::move(shape), std::as_bytes(all), nullptr,
                  /*writable=*/!std::is_const_v<typename decltype(all)::element_type>);
  }
  // The same for elements of type float, int32_t or int64_t. By default there is one axis.
  template <class Range>
  static Tensor Borrow(Range&& elements, Shape shape = {}) {
    const std::span all(std::forward<Range>(elements));
    if (shape.empty()) shape.push_back(static_cast<int64_t>(all.size()));
    return Borrow(all, DTypeOf<typename decltype(all)::value_type>(), std::move(shape));
  }

  // The part that starts `offset` bytes in, with another type and shape.
  absl::StatusOr<Tensor> View(DType dtype, Shape shape, size_t offset = 0) const;

  bool has_value() const { return dtype_ != DType{}; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  bool writable() const { return writable_; }
  // If so, the spans below hold device addresses.
  bool on_gpu() const;

  std::span<const std::byte> bytes() const { return bytes_; }
  // Empty unless writable.
  std::span<std::byte> mutable_bytes() const {
    return {const_cast<std::byte*>(bytes_.data()), writable_ ? bytes_.size() : 0};
  }
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_values() const {
    return {reinterpret_cast<T*>(mutable_bytes().data()), mutable_bytes().size() / sizeof(T)};
  }

  // A widened copy. The tensor must be of a floating-point type and in host memory.
  std::vector<float> ToFloats() const;

 private:
  friend class internal::Memory;

  Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes,
         std::shared_ptr<internal::Memory> memory, bool writable)
      : dtype_(dtype),
        writable_(writable),
        shape_(std::move(shape)),
        bytes_(bytes),
        memory_(std::move(memory)) {}

  template <class T>
  static constexpr DType DTypeOf() {
    if constexpr (std::is_same_v<T, float>) {
      return DType::kFloat32;
    } else {
      static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4,
                    "pass the DType of these elements");
      return sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;
    }
  }

  DType dtype_{};
  bool writable_ = false;
  Shape shape_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<internal::Memory> memory_;  // Null if borrowed.
};

}  // namespace sidewarp

#endif  // SIDEWARP_TENSOR_H_
