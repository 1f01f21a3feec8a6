#include "client/cpp/lane/lane.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

// The remaining seats are kept for CancelRequests.
constexpr uint32_t kSeatsForCalls = lane::kRingEntries - 16;
// What a CallResponse adds to a ping's payload, at most.
constexpr size_t kReplyFraming = 64;

class LaneMemory final : public Memory {
 public:
  explicit LaneMemory(Block block) : block_(std::move(block)) {}

  std::optional<Placement> InLane(uint64_t lane, std::span<const std::byte> bytes) const override {
    const Placement placement = block_.region().PlacementOf(bytes.data(), bytes.size());
    if (lane != block_.region().lane() || placement.offset % kPlacementAlignment != 0) return {};
    return placement;
  }

 private:
  Block block_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Lane>> Lane::Open(const std::string& socket_path,
                                                 const ClientOptions& options, Deadline deadline) {
  const size_t size = std::max(options.lane_bytes, Region::kMessageBytes);
  SW_ASSIGN_OR_RETURN(std::shared_ptr<Region> region,
                      Region::Open(socket_path, options.token.value_or(""), size, 0, deadline));
  std::shared_ptr<Lane> lane(new Lane(socket_path, options, std::move(region)));
  if (!lane->room_.ok()) {
    return absl::ResourceExhaustedError("this process has no file descriptors left for a lane");
  }
  lane->keeper_thread_ = std::thread([lane] { lane->Keep(); });
  return lane;
}

Lane::Lane(const std::string& socket_path, const ClientOptions& options,
           std::shared_ptr<Region> region)
    : region_(std::move(region)),
      header_(*reinterpret_cast<lane::Header*>(region_->base())),
      may_use_grpc_(options.transport != Transport::kLane),
      space_(socket_path, options.token.value_or(""), region_, options.connect_timeout,
             [this] { room_.Signal(keeper_); }),
      room_(*this, region_->socket(), header_.client_sleeps, options.spin),
      message_space_(region_->space_offset(), region_->space_offset() + Region::kMessageBytes) {}

Lane::~Lane() {
  // The keeper has let go of the lane, so it is either this thread or about to exit.
  if (keeper_thread_.joinable()) keeper_thread_.detach();
}

void Lane::Close() {
  {
    const MutexLock lock(mutex_);
    Break(absl::CancelledError("the client has been closed"));
  }
  if (keeper_thread_.get_id() != std::this_thread::get_id()) keeper_thread_.join();
}

absl::StatusOr<Tensor> Lane::Allocate(DType dtype, Shape shape) {
  SW_ASSIGN_OR_RETURN(const size_t size, CheckedByteSize(dtype, shape));
  SW_ASSIGN_OR_RETURN(Block block, space_.Allocate(size, kNever));
  const std::span<std::byte> bytes(block.data(), size);
  return Memory::MakeTensor(dtype, std::move(shape), bytes,
                            std::make_shared<LaneMemory>(std::move(block)));
}

// Sending.

void Lane::Send(Call& call) {
  Flight* flight = nullptr;
  absl::Status failure;
  {
    const MutexLock lock(mutex_);
    failure = failure_;
    if (failure.ok()) {
      flight = &NewFlight(&call);
      calls_[flight->id] = flight;
      call.Attach(weak_from_this(), flight->id);
      if (call.needs_prompt_end()) {
        Watch(*flight);
        SweepBy(call.deadline());
      }
      if (!queue_.empty() || !TakeSeat(*flight)) return Enqueue(*flight);
    }
  }
  if (flight == nullptr) return call.Finish(std::move(failure));
  Launch(*flight);
}

Lane::Flight& Lane::NewFlight(Call* call) {
  if (spare_flights_.empty()) spare_flights_.push_back(&flights_.emplace_back());
  Flight& flight = *spare_flights_.back();
  spare_flights_.pop_back();
  flight.id = ++last_id_;
  flight.call = call;
  return flight;
}

bool Lane::TakeSeat(Flight& flight) {
  if (seats_taken_ >= kSeatsForCalls) return false;
  ++seats_taken_;
  flight.stage = Stage::kLaunching;
  return true;
}

void Lane::Enqueue(Flight& flight) {
  // Answers that nobody has come for yet hold the room that is now wanted.
  if (queue_.empty()) SweepBy(Clock::now());
  queue_.insert(std::ranges::upper_bound(queue_, flight.id), flight.id);
  flight.stage = Stage::kQueued;
  if (CanEnd(flight)) Announce(flight);
}

bool Lane::Launch(Flight& flight) {
  thread_local std::string message;  // Keeps its capacity.
  Call& call = *flight.call;
  const uint64_t recycled_before = recycled_.load();
  absl::Status status = flight.parcel.Pack(call, flight.id, space_, message);
  const size_t room =
      RoundUp(std::max(message.size(), call.reply_padding() + kReplyFraming), lane::kMinRoom);
  const bool too_large = status.ok() && room > lane::kMaxRoom;
  if (too_large) {
    std::string().swap(message);
    status = absl::ResourceExhaustedError(absl::StrFormat(
        "the call's messages need %d bytes; on a lane the most is %d", room, lane::kMaxRoom));
  }
  {
    const MutexLock lock(mutex_);
    if (!failure_.ok()) status = failure_;
    if (status.ok() || absl::IsResourceExhausted(status)) status.Update(call.Interruption());
    if (!status.ok() || !Publish(flight, message, room)) {
      flight.parcel.Release();
      --seats_taken_;
      // Room comes back as other calls end, but gRPC is quicker than waiting for a lot of it.
      const bool recycled_since = recycled_.load() != recycled_before;
      const bool worth_waiting = absl::IsResourceExhausted(status) && !too_large &&
                                 !may_use_grpc_ && (seats_taken_ > 0 || recycled_since);
      if (status.ok() || worth_waiting) {
        Enqueue(flight);
        if (recycled_since) room_.Signal(keeper_);
        return false;
      }
      Fail(flight, std::move(status));
      return true;
    }
  }
  WakeIfSleeping(header_.server_sleeps, region_->socket());
  return true;
}

bool Lane::Publish(Flight& flight, std::string_view message, size_t room) {
  const std::optional<size_t> offset = message_space_.Take(room);
  if (!offset) return false;
  message.copy(reinterpret_cast<char*>(region_->base() + *offset), message.size());
  flight.entry = {.offset = *offset,
                  .size = static_cast<uint32_t>(message.size()),
                  .room = static_cast<uint32_t>(room)};
  header_.request_ring[published_ % lane::kRingEntries].Store(flight.entry);
  header_.requests.store(++published_);
  flight.stage = Stage::kSent;
  sent_[*offset] = &flight;
  return true;
}

void Lane::Cancel(uint64_t ticket) {
  {
    const MutexLock lock(mutex_);
    Flight* flight = Find(ticket);
    if (flight == nullptr || flight->stage == Stage::kLaunching) return;
    Announce(*flight);
    // Telling the server only saves it work, so that is skipped if the rings are full.
    if (flight->stage != Stage::kSent || seats_taken_ == lane::kRingEntries) return;
    Flight& cancel = NewFlight(nullptr);
    if (!Publish(cancel, CancelMessage(cancel.id, ticket), lane::kMinRoom)) return Recycle(cancel);
    ++seats_taken_;
    Watch(cancel);
  }
  WakeIfSleeping(header_.server_sleeps, region_->socket());
}

// Receiving.

bool Lane::HasCompletions() const { return header_.completions.load() != reaped_.load(); }

void Lane::Reap() {
  const MutexLock lock(mutex_);
  const uint32_t completions = header_.completions.load();
  for (uint32_t next = reaped_.load(); next != completions && failure_.ok(); ++next) {
    const lane::Entry entry = header_.completion_ring[next % lane::kRingEntries].Load();
    const auto found = sent_.find(entry.offset);
    if (found == sent_.end() || entry.size > found->second->entry.room) {
      Break(absl::InternalError("the server broke the lane protocol"));
      break;
    }
    Flight& flight = *found->second;
    sent_.erase(found);
    flight.entry.size = entry.size;
    flight.stage = Stage::kAnswered;
    if (flight.call == nullptr) {
      Recycle(flight);
    } else {
      Announce(flight);
    }
  }
  reaped_.store(completions);
}

void Lane::OnHangUp() {
  Reap();
  const MutexLock lock(mutex_);
  Break(absl::UnavailableError("the server closed the lane; the next call connects again"));
}

void Lane::Break(absl::Status failure) {
  if (!failure_.ok()) return;
  failure_ = std::move(failure);
  open_.store(false);
  region_->HangUp();
  sent_.clear();
  queue_.clear();
  for (const auto& [id, flight] : calls_) {
    if (flight->stage == Stage::kQueued || flight->stage == Stage::kSent) Fail(*flight, failure_);
  }
  SweepBy(Clock::now());
}

void Lane::Fail(Flight& flight, absl::Status failure) {
  flight.stage = Stage::kFailed;
  flight.failure = std::move(failure);
  Announce(flight);
}

// Ending.

Lane::Flight* Lane::Find(uint64_t id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : found->second;
}

bool Lane::CanEnd(const Flight& flight) {
  if (flight.stage == Stage::kAnswered || flight.stage == Stage::kFailed) return true;
  return flight.stage != Stage::kLaunching && !flight.call->Interruption().ok();
}

// Tells whoever is to end a call that it can. A plain answer is left for its Future to fetch,
// unless its room is wanted.
void Lane::Announce(Flight& flight) {
  if (flight.waiter != nullptr) return room_.Signal(*flight.waiter);
  if (flight.stage == Stage::kAnswered && !flight.watched && queue_.empty()) return;
  unattended_.push_back(flight.id);
  room_.Signal(keeper_);
}

void Lane::Drive(uint64_t ticket, Deadline until) {
  WaitingRoom::Waiter waiter;
  Ending ending;
  for (bool waited = false;; waited = true) {
    // An answer that has come counts, however late it is fetched.
    if (HasCompletions()) Reap();
    Deadline wake = until;
    {
      const MutexLock lock(mutex_);
      Flight* flight = Find(ticket);
      if (flight == nullptr) return;
      flight->waiter = nullptr;
      if (CanEnd(*flight)) {
        ending = LetGo(*flight);
        break;
      }
      if (waited && HasPassed(until)) return;
      flight->waiter = &waiter;
      waiter.ClearSignal();
      // If it expires while being launched, the launcher says so when it is done.
      if (const Deadline deadline = flight->call->deadline();
          flight->stage != Stage::kLaunching || !HasPassed(deadline)) {
        wake = std::min(until, deadline);
      }
    }
    room_.Await(waiter, wake);
  }
  End(std::move(ending));
}

Lane::Ending Lane::LetGo(Flight& flight) {
  calls_.erase(flight.id);
  if (!failure_.ok()) room_.Signal(keeper_);  // It stays until the last call has gone.
  Ending ending = {.call = std::exchange(flight.call, nullptr)};
  if (flight.stage == Stage::kAnswered) {
    ending.answered = &flight;
    return ending;
  }
  ending.failure = flight.stage == Stage::kFailed ? flight.failure : ending.call->Interruption();
  if (flight.stage == Stage::kSent) {
    Watch(flight);  // Its memory is the server's until the completion comes.
  } else {
    Recycle(flight);
  }
  return ending;
}

void Lane::End(Ending ending) {
  if (Flight* flight = ending.answered) {
    ending.failure = flight->parcel.Unpack(
        *ending.call, {region_->base() + flight->entry.offset, flight->entry.size});
    const MutexLock lock(mutex_);
    Recycle(*flight);
  } else if (may_use_grpc_ && absl::IsResourceExhausted(ending.failure)) {
    return ending.call->SendAvoidingLane();
  }
  ending.call->Finish(std::move(ending.failure));
}

void Lane::Recycle(Flight& flight) {
  if (flight.entry.room > 0) {
    message_space_.Give(flight.entry.offset, flight.entry.room);
    --seats_taken_;
    ++recycled_;
  }
  if (std::exchange(flight.watched, false)) --watched_;
  flight.entry = {};
  flight.failure = absl::OkStatus();
  flight.parcel.Release();
  spare_flights_.push_back(&flight);
  if (!queue_.empty() || (watched_ == 0 && keeper_reaps_)) room_.Signal(keeper_);
}

}  // namespace sidewarp::internal
