#include "server/transport/oip/tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/cord.h"
#include "server/base/errors.h"

namespace sidewarp::server::oip {
namespace {

constexpr std::array<ElementType, 6> kElementTypes = {{
    {v1::DATA_TYPE_FLOAT32, "FP32", inference::TYPE_FP32},
    {v1::DATA_TYPE_FLOAT16, "FP16", inference::TYPE_FP16},
    {v1::DATA_TYPE_BFLOAT16, "BF16", inference::TYPE_BF16},
    {v1::DATA_TYPE_INT32, "INT32", inference::TYPE_INT32},
    {v1::DATA_TYPE_INT64, "INT64", inference::TYPE_INT64},
    {v1::DATA_TYPE_BOOL, "BOOL", inference::TYPE_BOOL},
}};

absl::Status CopyContents(const inference::ModelInferRequest::InferInputTensor& input,
                          v1::Tensor& tensor) {
  const inference::InferTensorContents& contents = input.contents();
  const auto copy = [&](std::string_view list, const auto& elements) {
    if (elements.empty() && contents.ByteSizeLong() > 0) {
      return Invalid(input.name(), " is ", input.datatype(), "; its elements belong in ", list);
    }
    tensor.set_data(std::string_view(reinterpret_cast<const char*>(elements.data()),
                                     elements.size() * sizeof *elements.data()));
    return absl::OkStatus();
  };
  switch (tensor.dtype()) {
    case v1::DATA_TYPE_FLOAT32:
      return copy("fp32_contents", contents.fp32_contents());
    case v1::DATA_TYPE_INT32:
      return copy("int_contents", contents.int_contents());
    case v1::DATA_TYPE_INT64:
      return copy("int64_contents", contents.int64_contents());
    case v1::DATA_TYPE_BOOL:
      return copy("bool_contents", contents.bool_contents());
    default:
      return Invalid(input.name(), " is ", input.datatype(),
                     "; that type comes in raw_input_contents only");
  }
}

}  // namespace

const ElementType& ElementTypeOf(v1::DataType dtype) {
  const auto type = std::ranges::find(kElementTypes, dtype, &ElementType::ours);
  CHECK(type != kElementTypes.end()) << dtype;
  return *type;
}

absl::Status TakeInput(const inference::ModelInferRequest::InferInputTensor& input,
                       std::string* raw, v1::Tensor& tensor) {
  const auto type = std::ranges::find(kElementTypes, input.datatype(), &ElementType::name);
  if (type == kElementTypes.end()) {
    return Invalid(input.name(), " has datatype ", Quoted(input.datatype()), "; this server knows ",
                   SomeNames(kElementTypes, &ElementType::name));
  }
  tensor.set_dtype(type->ours);
  *tensor.mutable_shape() = input.shape();
  if (raw == nullptr) return CopyContents(input, tensor);
  if (input.contents().ByteSizeLong() > 0) {
    return Invalid(input.name(), " has contents, and the request raw_input_contents; give one");
  }
  tensor.set_data(absl::Cord(std::move(*raw)));
  return absl::OkStatus();
}

void AddOutput(std::string_view name, const v1::Tensor& tensor,
               inference::ModelInferResponse& response) {
  inference::ModelInferResponse::InferOutputTensor& output = *response.add_outputs();
  output.set_name(name);
  output.set_datatype(ElementTypeOf(tensor.dtype()).name);
  *output.mutable_shape() = tensor.shape();
  // Protobuf keeps a repeated field's bytes in strings, never in Cords.
  absl::CopyCordToString(tensor.data(), response.add_raw_output_contents());
}

}  // namespace sidewarp::server::oip
