#include "kernels/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>
#include <numeric>
#include <vector>

namespace sidewarp::kernels::cpu {
namespace {

// Nothing here is atomic, so TSan sees a worker that is in two tasks, or a Run that returns early.
TEST(ThreadPoolTest, EachTaskRunsOnceHoweverLateThreadsWake) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 2000; ++round) {
      const size_t tasks = round % 100 == 0 ? 5001 : round % 9;
      std::vector<int> runs(tasks);
      std::vector<size_t> by_worker(pool.size());
      pool.Run(tasks, /*shared=*/round % 7 != 0, [&](size_t number, size_t worker) {
        ++runs.at(number);
        ++by_worker.at(worker);
      });
      ASSERT_EQ(runs, std::vector(tasks, 1));
      ASSERT_EQ(std::reduce(by_worker.begin(), by_worker.end()), tasks);
    }
  }
}

TEST(ThreadPoolTest, EveryThreadJoinsInWhileTasksAreLeft) {
  constexpr int kThreads = 5;
  ThreadPool pool(kThreads);
  for (int round = 0; round < 50; ++round) {
    std::latch all_inside(kThreads);
    std::vector<int> by_worker(kThreads);
    pool.Run(kThreads, /*shared=*/true, [&](size_t, size_t worker) {
      all_inside.arrive_and_wait();
      ++by_worker.at(worker);
    });
    ASSERT_EQ(by_worker, std::vector(kThreads, 1));
  }
}

}  // namespace
}  // namespace sidewarp::kernels::cpu
