#include "sidewarp/spin.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace sidewarp {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr Clock::duration kSharedTurn = microseconds(1);
constexpr Clock::duration kLoneTurn = microseconds(40);
constexpr Clock::duration kUntakenYield = microseconds(2);
constexpr Clock::duration kSlowYield = microseconds(500);
constexpr Clock::duration kShortestPause = milliseconds(1);
constexpr Clock::duration kLongestPause = milliseconds(1000);
constexpr Clock::duration kForgetAfter = milliseconds(10);

// A lone hiccup pauses spinning briefly. A core that stays contended is tried ever more rarely.
class Contention {
 public:
  bool paused(Clock::time_point now) const { return now < resume_; }

  // How long to poll before yielding. A yield that nobody takes only delays the answer.
  Clock::duration turn() const { return turn_; }

  void NoteYield(Clock::time_point began, Clock::time_point ended) {
    turn_ = ended - began < kUntakenYield ? std::min(2 * turn_, kLoneTurn) : kSharedTurn;
    if (ended - began < kSlowYield) return;
    pause_ = began - resume_ > kForgetAfter ? kShortestPause : std::min(4 * pause_, kLongestPause);
    resume_ = ended + pause_;
  }

 private:
  Clock::duration turn_ = kSharedTurn;
  Clock::time_point resume_;
  Clock::duration pause_ = kShortestPause;
};

}  // namespace

bool SpinUntil(std::chrono::nanoseconds limit, absl::FunctionRef<bool()> done) {
  thread_local Contention contention;
  if (done()) return true;
  Clock::time_point now = Clock::now();
  for (const Clock::time_point end = now + limit; now < end && !contention.paused(now);) {
    for (const Clock::time_point turn = std::min(end, now + contention.turn()); now < turn;
         now = Clock::now()) {
      if (done()) return true;
    }
    std::this_thread::yield();
    const Clock::time_point began = std::exchange(now, Clock::now());
    contention.NoteYield(began, now);
  }
  return done();
}

}  // namespace sidewarp
