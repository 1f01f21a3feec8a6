// The client's end of a lane: calls through shared memory, as in docs/lane-protocol.md.
//
// A thread that waits for a call reaps and ends it itself. The lane's one thread, the keeper, does
// what nobody waits for: it runs callbacks, launches calls that had to queue, collects the answers
// to calls that were given up, returns unused space and watches for the server to hang up.
#ifndef SIDEWARP_CLIENT_CPP_LANE_LANE_H_
#define SIDEWARP_CLIENT_CPP_LANE_LANE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/call.h"
#include "client/cpp/lane/free_list.h"
#include "client/cpp/lane/parcel.h"
#include "client/cpp/lane/region.h"
#include "client/cpp/lane/space.h"
#include "client/cpp/lane/waiting_room.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/mutex.h"
#include "sidewarp/options.h"

namespace sidewarp::internal {

class Lane final : public Carrier, WaitingRoom::Ring, public std::enable_shared_from_this<Lane> {
 public:
  // The lane lives at least until it is closed, by Close or by the server.
  static absl::StatusOr<std::shared_ptr<Lane>> Open(const std::string& socket_path,
                                                    const ClientOptions& options,
                                                    Deadline deadline);
  ~Lane() override;

  void Close();
  bool is_open() const { return open_.load(); }

  void Send(Call& call);
  absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape);

  void Cancel(uint64_t ticket) override;
  void Drive(uint64_t ticket, Deadline until) override;

 private:
  enum class Stage : uint8_t { kQueued, kLaunching, kSent, kAnswered, kFailed };

  // A call's passage. The thread that launches it, and later the one that ends it, uses `call` and
  // `parcel` without the lock.
  struct Flight {
    uint64_t id = 0;
    Call* call = nullptr;  // Null once given up, and for a CancelRequest.
    WaitingRoom::Waiter* waiter = nullptr;
    Stage stage = Stage::kQueued;
    bool watched = false;  // Whether the keeper has to reap for it.
    lane::Entry entry;     // Its room is 0 until it is sent.
    Parcel parcel;
    absl::Status failure;
  };

  // What is left to do, outside the lock, for a call that the lane has let go of.
  struct Ending {
    Call* call = nullptr;
    Flight* answered = nullptr;
    absl::Status failure;
  };

  Lane(const std::string& socket_path, const ClientOptions& options,
       std::shared_ptr<Region> region);

  bool HasCompletions() const override;
  void Reap() override;
  void OnHangUp() override;

  // False if the call has to wait in the queue for room.
  bool Launch(Flight& flight);
  void End(Ending ending);
  void Keep();
  void EndUnattended();
  void LaunchQueued();

  Flight& NewFlight(Call* call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Flight* Find(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool TakeSeat(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Enqueue(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Publish(Flight& flight, std::string_view message, size_t room)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Watch(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SweepBy(Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static bool CanEnd(const Flight& flight);
  void Announce(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(Flight& flight, absl::Status failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Break(absl::Status failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Ending LetGo(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Recycle(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Region> region_;
  lane::Header& header_;
  const bool may_use_grpc_;
  Space space_;
  WaitingRoom room_;
  WaitingRoom::Waiter keeper_;
  std::thread keeper_thread_;
  // Written under the mutex.
  std::atomic<bool> open_ = true;
  std::atomic<uint32_t> reaped_ = 0;
  std::atomic<uint64_t> recycled_ = 0;

  Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::deque<Flight> flights_ ABSL_GUARDED_BY(mutex_);
  std::vector<Flight*> spare_flights_ ABSL_GUARDED_BY(mutex_);
  // The flights whose calls the lane has in hand, by id.
  absl::flat_hash_map<uint64_t, Flight*> calls_ ABSL_GUARDED_BY(mutex_);
  // Those that await a completion, by the offset of their message.
  absl::flat_hash_map<uint64_t, Flight*> sent_ ABSL_GUARDED_BY(mutex_);
  // Ids, which may be stale: of calls that wait for room, and of those for the keeper to end.
  std::deque<uint64_t> queue_ ABSL_GUARDED_BY(mutex_);
  std::deque<uint64_t> unattended_ ABSL_GUARDED_BY(mutex_);
  FreeList message_space_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  uint32_t published_ ABSL_GUARDED_BY(mutex_) = 0;
  // A flight holds a seat in the rings from its launch until it is recycled.
  uint32_t seats_taken_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t watched_ ABSL_GUARDED_BY(mutex_) = 0;
  bool keeper_reaps_ ABSL_GUARDED_BY(mutex_) = false;
  // When the keeper next looks through all calls for some to end.
  Deadline next_sweep_ ABSL_GUARDED_BY(mutex_) = kNever;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_LANE_H_
