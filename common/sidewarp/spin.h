// Waiting without sleeping, for as long as that is cheaper than being woken.
#ifndef SIDEWARP_SPIN_H_
#define SIDEWARP_SPIN_H_

#include <chrono>
#include <thread>

namespace sidewarp {

// Polls `done` for at most `limit` and returns its last answer. Every microsecond or so it offers
// the core to other threads, since the one that it waits for may be among them.
template <class Done>
bool SpinUntil(std::chrono::nanoseconds limit, Done done) {
  if (done()) return true;
  auto now = std::chrono::steady_clock::now();
  for (const auto end = now + limit; now < end; std::this_thread::yield()) {
    for (const auto turn = now + std::chrono::microseconds(1); now < turn;) {
      if (done()) return true;
      now = std::chrono::steady_clock::now();
    }
  }
  return done();
}

}  // namespace sidewarp

#endif  // SIDEWARP_SPIN_H_
