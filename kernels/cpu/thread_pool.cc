#include "kernels/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "sidewarp/spin.h"

namespace sidewarp::kernels::cpu {
namespace {

// About what it costs to sleep and be woken.
constexpr std::chrono::microseconds kLinger(50);
// Very many tasks are drawn several at a time, so that a thread comes back about this often.
constexpr size_t kDrawsOfAThread = 64;

}  // namespace

struct ThreadPool::Round {
  void Work(size_t worker) {
    for (size_t first; (first = next.fetch_add(at_a_time)) < tasks;) {
      for (size_t i = first; i < std::min(first + at_a_time, tasks); ++i) task(i, worker);
    }
  }

  const Task task;
  const size_t tasks;
  const size_t at_a_time;
  alignas(64) std::atomic<size_t> next = 0;
};

ThreadPool::ThreadPool(int threads) {
  for (int worker = 1; worker < threads; ++worker) {
    helpers_.emplace_back([this, worker] { Help(worker); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++summonses_;
  summonses_.notify_all();
}

void ThreadPool::Run(size_t tasks, bool shared, Task task) {
  if (!shared || tasks <= 1 || helpers_.empty()) {
    for (size_t number = 0; number < tasks; ++number) task(number, /*worker=*/0);
    return;
  }
  Round round = {.task = task, .tasks = tasks, .at_a_time = 1 + tasks / (kDrawsOfAThread * size())};
  open_round_ = &round;
  ++summonses_;
  summonses_.notify_all();
  round.Work(/*worker=*/0);
  open_round_ = nullptr;
  SpinUntil(kLinger, [this] { return helping_ == 0; });
  for (int left; (left = helping_) != 0;) helping_.wait(left);
}

void ThreadPool::Help(size_t worker) {
  pthread_setname_np(pthread_self(), "sw-cpu");
  for (uint32_t seen = 0;;) {
    SpinUntil(kLinger, [&] { return summonses_ != seen; });
    summonses_.wait(seen);
    seen = summonses_;
    if (stopping_) return;
    ++helping_;
    if (Round* const round = open_round_) round->Work(worker);
    if (--helping_ == 0) helping_.notify_one();
  }
}

}  // namespace sidewarp::kernels::cpu
