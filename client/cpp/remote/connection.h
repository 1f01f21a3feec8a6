// One gRPC connection to the server. This is the only code that sees gRPC's headers, which are slow
// to compile. Handlers run on gRPC's threads, never inside the call that starts their RPC.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_CONNECTION_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_CONNECTION_H_

#include <array>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "client/cpp/deadline.h"
#include "sidewarp/options.h"

namespace google::protobuf {
class MessageLite;
}

namespace sidewarp::internal {

using Message = google::protobuf::MessageLite;

inline constexpr size_t kMaxMessageBytes = size_t{64} << 20;

struct RpcSpec {
  std::string_view method;  // Of sidewarp.v1.SidewarpService.
  Deadline deadline = kNever;
  std::stop_token stop;
};

// The sending half of a streaming RPC. Thread-safe. Dropping it does not end the RPC.
class RpcWriter {
 public:
  virtual ~RpcWriter() = default;
  // Both only queue, and do nothing once the RPC has ended.
  virtual void Write(std::shared_ptr<const Message> message) = 0;
  virtual void Close() = 0;
  // Waits until few messages are queued. False if the RPC has ended.
  virtual bool WaitForRoom() = 0;
};

class Connection {
 public:
  using OnDone = absl::AnyInvocable<void(absl::Status)>;

  // Connects when it is first used, and again whenever it must. It shares no socket with another.
  // Through a balanced name it has a socket to each replica, and each RPC goes to the next.
  Connection(const std::string& address, const ClientOptions& options);
  ~Connection();

  // Another connection, with the same address and credentials.
  std::unique_ptr<Connection> NewTwin() const;

  // Both messages must last until `on_done`.
  void Unary(const RpcSpec& spec, const Message& request, Message& reply, OnDone on_done) const;

  // `on_reply` gets each reply in turn, and `on_done` comes after the last.
  template <class Reply, class OnReply>
  std::shared_ptr<RpcWriter> Stream(const RpcSpec& spec, OnReply on_reply, OnDone on_done) const {
    auto reply = std::make_unique<Reply>();
    Reply& into = *reply;
    return Stream(
        spec, into,
        [reply = std::move(reply), on_reply = std::move(on_reply)]() mutable { on_reply(*reply); },
        std::move(on_done));
  }

 private:
  struct Target;
  struct Channel;

  explicit Connection(std::shared_ptr<const Target> target);

  std::shared_ptr<RpcWriter> Stream(const RpcSpec& spec, Message& reply,
                                    absl::AnyInvocable<void()> on_reply, OnDone on_done) const;

  const std::shared_ptr<const Target> target_;
  const std::unique_ptr<Channel> channel_;
};

// Whether gRPC can parse the files.
absl::Status CheckTlsContents(const Tls& tls);

// Runs `task` on one of gRPC's threads.
void RunSoon(absl::AnyInvocable<void()> task);

// Does so at `deadline`, unless it is destroyed before.
class Timer {
 public:
  Timer(Deadline deadline, absl::AnyInvocable<void()> task);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

 private:
  std::array<intptr_t, 2> handle_{};
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_CONNECTION_H_
