// How tensors go into a call's message, and come out of its answer.
#ifndef SIDEWARP_CLIENT_CPP_CODEC_H_
#define SIDEWARP_CLIENT_CPP_CODEC_H_

#include "absl/status/status.h"
#include "client/cpp/call.h"
#include "sidewarp/requests.h"
#include "sidewarp/v1/tensor.pb.h"

namespace sidewarp::internal {

absl::Status MalformedAnswer();

void EncodePlacement(const Placement& placement, v1::Placement& field);
void EncodeInput(const Operand& input, v1::Tensor* field);

struct Description {
  DType dtype;
  Shape shape;
  size_t size;
};

// What the server says of an output, checked against the tensor that the caller gave for it.
absl::StatusOr<Description> Describe(const v1::Tensor& field, const Operand& output);
absl::Status DecodeOutput(const v1::Tensor& field, Operand& output, Tensor& result);
Timing DecodeTiming(const v1::Timing& timing);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CODEC_H_
