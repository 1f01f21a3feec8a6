#include "server/transport/lane/poller.h"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "sidewarp/spin.h"

namespace sidewarp::server {
namespace {

// How often a poller that never gets to sleep looks for clients that have gone.
constexpr Duration kWatchInterval = std::chrono::milliseconds(10);
constexpr int kDrainPollMillis = 10;

}  // namespace

Poller::Poller(const Services& services, Duration spin)
    : services_(services), spin_(spin), thread_([this] { Run(); }) {}

Poller::~Poller() {
  BeginDrain(Clock::now());
  AwaitDrain();
}

void Poller::AwaitDrain() {
  if (thread_.joinable()) thread_.join();
}

// The doorbell rings under the lock, or the poller could finish and be gone before it does.
template <class Change>
void Poller::Post(Change change) {
  const MutexLock lock(mutex_);
  change();
  has_mail_ = true;
  if (std::exchange(sleeping_, false)) doorbell_.Ring();
}

void Poller::Add(std::shared_ptr<FileDescriptor> socket, std::shared_ptr<Buffer> memory,
                 std::shared_ptr<const Grant> grant) {
  auto lane = std::make_unique<Lane>(
      services_, std::move(socket), std::move(memory), std::move(grant), [this](Lane::Call& call) {
        Post([this, &call]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { finished_.push_back(&call); });
      });
  ++lane_count_;
  Post([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { new_lanes_.push_back(std::move(lane)); });
}

void Poller::BeginDrain(Time deadline) {
  Post([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!posted_drain_) posted_drain_ = deadline;
  });
}

void Poller::Run() {
  pthread_setname_np(pthread_self(), "sw-lane");
  Time next_watch = Clock::now();
  while (!drain_deadline_ || !lanes_.empty()) {
    if (!SpinUntil(spin_, [this] { return Sweep(); })) {
      Sleep();
    } else if (const Time now = Clock::now(); now >= next_watch) {
      WatchSockets(0);
      next_watch = now + kWatchInterval;
    }
    CloseFinishedLanes();
  }
}

bool Poller::Sweep() {
  bool worked = has_mail_;
  if (worked) ReadMail();
  const auto needed = [this] {
    return has_mail_ || std::ranges::any_of(lanes_, &Lane::HasRequest);
  };
  for (const auto& lane : lanes_) worked |= lane->ReadRequests(needed);
  return worked;
}

void Poller::ReadMail() {
  {
    const MutexLock lock(mutex_);
    has_mail_ = false;
    to_answer_.swap(finished_);
    std::ranges::move(new_lanes_, std::back_inserter(lanes_));
    new_lanes_.clear();
    drain_deadline_ = posted_drain_;
  }
  for (Lane::Call* call : to_answer_) call->lane.Answer(*call);
  for (Lane::Call* call : to_answer_) call->lane.Publish();
  to_answer_.clear();
}

void Poller::Sleep() {
  {
    const MutexLock lock(mutex_);
    if (has_mail_) return;
    sleeping_ = true;
  }
  for (const auto& lane : lanes_) lane->SetSleeping(true);
  if (std::ranges::none_of(lanes_, &Lane::HasRequest)) {
    WatchSockets(drain_deadline_ ? kDrainPollMillis : -1);
  }
  for (const auto& lane : lanes_) lane->SetSleeping(false);
  const MutexLock lock(mutex_);
  sleeping_ = false;
}

void Poller::WatchSockets(int timeout_millis) {
  std::vector<pollfd> watched;
  watched.reserve(lanes_.size() + 1);
  for (const auto& lane : lanes_)
    watched.push_back({lane->reading() ? lane->socket() : -1, POLLIN});
  watched.push_back({doorbell_.fd(), POLLIN});
  if (poll(watched.data(), watched.size(), timeout_millis) <= 0) return;
  if (watched.back().revents != 0) doorbell_.Reset();
  for (size_t i = 0; i < lanes_.size(); ++i) {
    if (watched[i].revents != 0 && !ReadWakeUps(watched[i].fd)) lanes_[i]->Abort();
  }
}

void Poller::CloseFinishedLanes() {
  if (drain_deadline_) {
    const bool late = Clock::now() >= *drain_deadline_;
    for (const auto& lane : lanes_) late ? lane->Abort() : lane->StopReading();
  }
  const size_t closed =
      std::erase_if(lanes_, [](const auto& lane) { return !lane->reading() && lane->idle(); });
  if (closed > 0) lane_count_ -= closed;
}

}  // namespace sidewarp::server
