#include "client/cpp/codec.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

// gRPC may hold a message for longer than its call lasts, so borrowed memory is copied.
absl::Cord CordOf(const Tensor& tensor) {
  const std::span<const char> chars = tensor.values<char>();
  const std::string_view text(chars.data(), chars.size());
  if (Memory::Of(tensor) != nullptr) {
    return absl::MakeCordFromExternal(text, [memory = Memory::Of(tensor)] {});
  }
  return absl::Cord(std::string(text));  // One piece, where a view would be cut into many.
}

}  // namespace

absl::Status MalformedAnswer() {
  return absl::InternalError("the server's answer does not fit the request");
}

void EncodePlacement(const Placement& placement, v1::Placement& field) {
  field.set_buffer(placement.buffer);
  field.set_offset(placement.offset);
  field.set_size(placement.size);
}

void EncodeInput(const Operand& input, v1::Tensor* field) {
  const Tensor& tensor = *input.tensor;
  field->set_dtype(static_cast<v1::DataType>(tensor.dtype()));
  field->mutable_shape()->Add(tensor.shape().begin(), tensor.shape().end());
  if (input.placement) {
    EncodePlacement(*input.placement, *field->mutable_placement());
  } else {
    field->set_data(CordOf(tensor));
  }
}

absl::StatusOr<Description> Describe(const v1::Tensor& field, const Operand& output) {
  if (!IsDType(field.dtype())) return MalformedAnswer();
  const auto dtype = static_cast<DType>(field.dtype());
  Shape shape(field.shape().begin(), field.shape().end());
  const std::optional<size_t> size = ByteSize(dtype, shape);
  if (!size) return MalformedAnswer();
  const Tensor& given = *output.tensor;
  if (given.has_value() && (given.dtype() != dtype || given.shape() != shape)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %s %s; it must be %s %s, as the result is", output.name, NameOf(given.dtype()),
        ShapeText(given.shape()), NameOf(dtype), ShapeText(shape)));
  }
  return Description{dtype, std::move(shape), *size};
}

absl::Status DecodeOutput(const v1::Tensor& field, Operand& output, Tensor& result) {
  SW_ASSIGN_OR_RETURN(Description description, Describe(field, output));
  if (output.placement ? description.size > output.placement->size
                       : description.size != field.data().size()) {
    return MalformedAnswer();
  }
  if (output.tensor->has_value()) {
    result = *output.tensor;
  } else {
    SW_ASSIGN_OR_RETURN(result, Tensor::Allocate(description.dtype, std::move(description.shape)));
  }
  output.destination = result.mutable_bytes();
  if (!output.placement) {
    char* next = result.mutable_values<char>().data();
    for (const std::string_view chunk : field.data().Chunks())
      next += chunk.copy(next, chunk.size());
  }
  return absl::OkStatus();
}

Timing DecodeTiming(const v1::Timing& timing) {
  using std::chrono::nanoseconds;
  return {.queue = nanoseconds(timing.queue_nanos()),
          .copy = nanoseconds(timing.copy_nanos()),
          .kernel = nanoseconds(timing.kernel_nanos()),
          .total = nanoseconds(timing.total_nanos()),
          .requests_in_launch = timing.requests_in_launch(),
          .device = timing.device()};
}

}  // namespace sidewarp::internal
