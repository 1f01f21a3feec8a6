// Many small calls on one Call RPC.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_CALL_STREAM_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_CALL_STREAM_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <stop_token>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/call.h"
#include "client/cpp/remote/connection.h"
#include "sidewarp/mutex.h"

namespace sidewarp::internal {

class CallStream final : public Carrier, public std::enable_shared_from_this<CallStream> {
 public:
  static std::shared_ptr<CallStream> Open(const Connection& connection);
  ~CallStream() override { stop_.request_stop(); }

  bool is_open() const;
  void Send(Call& call);
  void Cancel(uint64_t ticket) override;

 private:
  struct Unanswered {
    Call* call = nullptr;
    std::unique_ptr<Timer> timer;  // The server's own would not help if it has stalled.
  };

  // Null if the call has ended.
  Call* Take(uint64_t id);
  void OnAnswer(const v1::CallResponse& answer);
  void OnDone(const absl::Status& status);

  std::stop_source stop_;
  std::shared_ptr<RpcWriter> writer_;
  std::atomic<uint64_t> last_id_ = 0;

  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, Unanswered> calls_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_CALL_STREAM_H_
