// A call's tensors and messages in a lane's memory.
#ifndef SIDEWARP_CLIENT_CPP_LANE_PARCEL_H_
#define SIDEWARP_CLIENT_CPP_LANE_PARCEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "client/cpp/call.h"
#include "client/cpp/lane/space.h"

namespace sidewarp::internal {

// Holds all that the server may touch for a call, so it can outlive a call that was given up.
class Parcel {
 public:
  // Places the call's tensors, copying the inputs that are not in the lane already, and serialises
  // its request into `message`.
  absl::Status Pack(Call& call, uint64_t id, Space& space, std::string& message);

  // Decodes the answer, and copies the outputs that were not written in place.
  absl::Status Unpack(Call& call, std::span<const std::byte> answer) const;

  void Release();

 private:
  std::optional<Block> staging_;
  absl::InlinedVector<std::shared_ptr<Memory>, 5> used_in_place_;
  // For each output, where it is staged, or null.
  absl::InlinedVector<const std::byte*, 2> staged_outputs_;
};

std::string CancelMessage(uint64_t id, uint64_t id_to_cancel);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_PARCEL_H_
