// One client's lane, and its calls.
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_LANE_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_LANE_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "server/base/buffer.h"
#include "server/transport/lane/rings.h"
#include "server/transport/pending_call.h"
#include "server/transport/services.h"
#include "sidewarp/arena_message.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {

// One thread uses it. It may be destroyed once it is idle.
class Lane {
 public:
  struct Call final : PendingCall {
    explicit Call(Lane& lane) : PendingCall(lane.services_), lane(lane) {}
    void OnFinished() override { lane.on_finished_(*this); }

    Lane& lane;
    lane::Entry entry;
  };

  // `on_finished` is called on any thread, and sees to it that the lane's thread calls Answer.
  Lane(const Services& services, std::shared_ptr<FileDescriptor> socket,
       std::shared_ptr<Buffer> memory, std::shared_ptr<const Grant> grant,
       absl::AnyInvocable<void(Call&)> on_finished);
  // Closes the socket, for whoever else holds it too.
  ~Lane();

  // Takes on a few new requests, if there are any, and says whether there were. A lone call may
  // be seen through and answered at once, for as long as the thread is not `needed` elsewhere.
  bool ReadRequests(absl::FunctionRef<bool()> needed);
  void Answer(Call& call);
  // Shows the client the answers so far.
  void Publish();

  // Whether the client must send a wake-up with its next request.
  void SetSleeping(bool sleeping) { rings_.header().server_sleeps = sleeping ? 1 : 0; }
  bool HasRequest() const { return reading_ && rings_.HasRequest(); }

  void StopReading() { reading_ = false; }
  // Stops reading and cancels the calls.
  void Abort();

  int socket() const { return socket_->get(); }
  bool reading() const { return reading_; }
  bool idle() const { return free_calls_.size() == calls_.size(); }

 private:
  void Parse();
  void Start(const lane::Entry& entry, absl::FunctionRef<bool()> needed);

  const Services& services_;
  const std::shared_ptr<FileDescriptor> socket_;
  const std::shared_ptr<const Grant> grant_;  // May be null.
  const Origin origin_;
  absl::AnyInvocable<void(Call&)> on_finished_;
  Rings rings_;
  bool reading_ = true;
  std::deque<Call> calls_;
  std::vector<Call*> free_calls_;

  // Kept from call to call, which spares the allocator some fifty calls each time.
  std::string message_;
  v1::CallRequest request_;
  ArenaMessage<v1::CallResponse> response_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_LANE_H_
