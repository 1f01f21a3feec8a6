// A lane client that follows docs/lane-protocol.md by hand, and can be made to break it.
#ifndef SIDEWARP_TESTS_SUPPORT_RAW_LANE_H_
#define SIDEWARP_TESTS_SUPPORT_RAW_LANE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/allocation.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/unix_socket.h"
#include "sidewarp/v1/lane.pb.h"

namespace sidewarp::testing {

class RawLane {
 public:
  // Where tests may put tensors. Messages go before it.
  static constexpr size_t kTensors =
      sizeof(lane::Header) + size_t{lane::kRingEntries} * lane::kMinRoom;
  static constexpr size_t kSpaceBytes = size_t{1} << 20;

  explicit RawLane(const std::string& path, uint64_t lane = 0, uint64_t size = kSpaceBytes,
                   uint32_t version = lane::kVersion);

  const v1::LaneWelcome& welcome() const { return welcome_; }
  int file() const { return file_.get(); }
  lane::Header& header() const { return *At<lane::Header>(0); }
  template <class T>
  T* At(size_t offset) const {
    return reinterpret_cast<T*>(mapping_.data() + offset);
  }

  void Send(std::string_view message);
  void Send(const v1::CallRequest& request) { Send(request.SerializeAsString()); }
  void Push(const lane::Entry& entry);
  void WakeServer();
  // Waits for the next completion.
  v1::CallResponse Receive();
  bool ClosedByServer();

 private:
  FileDescriptor socket_, file_;
  v1::LaneWelcome welcome_;
  kernels::Allocation mapping_;
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SUPPORT_RAW_LANE_H_
