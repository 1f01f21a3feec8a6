// The threads that share a launch on the CPU.
#ifndef SIDEWARP_KERNELS_CPU_THREAD_POOL_H_
#define SIDEWARP_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace sidewarp::kernels::cpu {

// The caller starts on the tasks at once, and waits only for threads that have joined in. Highway's
// pool spins until every thread has woken, which takes milliseconds if one has the caller's core.
class ThreadPool {
 public:
  // No two tasks that run at once have the same `worker`, which is below size().
  using Task = absl::FunctionRef<void(size_t number, size_t worker)>;

  // `threads` counts the caller of Run.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  size_t size() const { return helpers_.size() + 1; }

  // Starts the tasks in the order of their numbers, and returns when all are done. Unless `shared`,
  // the caller does them all. One thread at a time may call it.
  void Run(size_t tasks, bool shared, Task task);

 private:
  struct Round;

  void Help(size_t worker);

  std::atomic<Round*> open_round_ = nullptr;
  std::atomic<uint32_t> summonses_ = 0;
  std::atomic<int> helping_ = 0;  // The threads that may have seen open_round_.
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_THREAD_POOL_H_
