// The server's side of a lane's two rings.
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_RINGS_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_RINGS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::server {

// It trusts nothing in the shared memory, and keeps its own positions. Not thread-safe.
class Rings {
 public:
  // REQUIRES: `memory` is page-aligned and begins with a header that was zero at first.
  explicit Rings(std::span<std::byte> memory) : memory_(memory) {}

  lane::Header& header() const { return *reinterpret_cast<lane::Header*>(memory_.data()); }
  bool HasRequest() const { return header().requests != read_; }

  // Copies out the next request's message. An error means that the client has broken the protocol.
  // REQUIRES: HasRequest() was true.
  absl::StatusOr<lane::Entry> Read(std::string& message);

  // Writes the answer to a request that Read returned. It is changed if it does not fit.
  void Write(const lane::Entry& request, v1::CallResponse& response);
  // Shows the client what has been written. False if there was nothing new.
  bool Publish();

 private:
  std::span<std::byte> memory_;
  uint32_t read_ = 0;
  uint32_t written_ = 0;
  uint32_t published_ = 0;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_RINGS_H_
