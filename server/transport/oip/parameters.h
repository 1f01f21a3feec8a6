// Sets the options of a sidewarp.v1 request from the protocol's parameters.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_PARAMETERS_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_PARAMETERS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "inference.pb.h"

namespace sidewarp::server::oip {

// Sets the field of that name, which `request` must have. A string may stand for any value, since
// perf_analyzer cannot send a float. An enum's value is its last word, as in "bhsd", and a list is
// one string with commas, whose number the caller bounds.
absl::Status SetOption(std::string_view name, const inference::InferParameter& value,
                       google::protobuf::Message& request);

absl::StatusOr<int64_t> IntegerOf(std::string_view name, const inference::InferParameter& value);

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_PARAMETERS_H_
