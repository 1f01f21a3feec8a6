// Turns the protocol's tensors into those of sidewarp.v1, and back.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_TENSORS_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_TENSORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "inference.pb.h"
#include "sidewarp/v1/tensor.pb.h"

namespace sidewarp::server::oip {

struct ElementType {
  v1::DataType ours;
  std::string_view name;
  inference::DataType in_config;
};

// REQUIRES: the protocol has the type, as it has those of all results.
const ElementType& ElementTypeOf(v1::DataType dtype);

// Takes the bytes out of `raw`, without a copy. If that is null, it copies the input's `contents`.
absl::Status TakeInput(const inference::ModelInferRequest::InferInputTensor& input,
                       std::string* raw, v1::Tensor& tensor);

void AddOutput(std::string_view name, const v1::Tensor& tensor,
               inference::ModelInferResponse& response);

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_TENSORS_H_
