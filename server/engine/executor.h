// The thread that feeds one device.
#ifndef SIDEWARP_SERVER_ENGINE_EXECUTOR_H_
#define SIDEWARP_SERVER_ENGINE_EXECUTOR_H_

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/device.h"
#include "server/engine/batch_queue.h"
#include "server/engine/job.h"
#include "server/engine/long_pipeline.h"
#include "server/engine/pipeline.h"
#include "server/engine/pulse.h"
#include "server/engine/rush_detector.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

class ExecutorObserver {
 public:
  virtual ~ExecutorObserver() = default;

  // A launch has finished. Its jobs have their timing and are about to be completed.
  // Called on an executor's thread or a guest's, one at a time for each device.
  virtual void OnLaunch(std::string_view device, std::span<const std::unique_ptr<Job>> batch) = 0;
  // Called at most once for each device, on any thread.
  virtual void OnFailure(std::string_view device, const absl::Status& why) = 0;
};

struct ExecutorOptions {
  BatchLimits batch;
  // How long to look for more work after a prompt job. After others the core is better left to
  // their transport. No guest stays longer either.
  Duration spin = std::chrono::microseconds(200);
  // In a rush of jobs that are not prompt, they are collected this often. Waking for each, and
  // launching for every other, takes cores that their transport needs. 0 for never.
  Duration rush_round = std::chrono::microseconds(40);
  // Each slice of a long job ends with idle cores, so slicing lasts only this long after a batch.
  Duration slice_after_short = std::chrono::seconds(10);
};

// An idle device launches at once, and what arrives while it is busy forms the next batch. A job
// that is longer than a batch may be goes its own way. The device's first error sticks: every job
// from then on fails with UNAVAILABLE. Thread-safe.
class Executor {
 public:
  Executor(std::string name, const kernels::DeviceInfo& info, Pipeline pipeline,
           LongPipeline long_pipeline, const ExecutorOptions& options, ExecutorObserver& observer);
  // Jobs that have not finished fail with UNAVAILABLE.
  ~Executor();

  void Submit(std::unique_ptr<Job> job);

  // The same, but while the device has only microseconds of work, the calling thread stays as a
  // guest and does the executor's part, which saves waking two threads. It leaves when `leave` is
  // true, or after microseconds. Meanwhile it may run the completions of any jobs.
  void SubmitAsGuest(std::unique_ptr<Job> job, absl::FunctionRef<bool()> leave);

  // Fails the device, unless it has failed. Jobs that are on it are handed back only once it has
  // stopped, which may be never: until then it could write to their memory.
  void Fail(const absl::Status& why);

  const std::string& name() const { return name_; }
  bool failed() const { return failed_; }
  absl::Status failure() const;

  // The estimated time of all jobs that have not finished.
  Duration load() const { return Duration(load_nanos_); }
  // The part of that which is long jobs under way.
  Duration long_load() const { return Duration(long_load_nanos_); }
  // Those of the batches and of the long jobs, either of which can hang alone.
  std::array<const Pulse*, 2> pulses() const { return {&batch_pulse_, &long_pulse_}; }
  int64_t queued() const { return queued_; }
  int64_t launches() const { return launches_; }
  int64_t launched_requests() const { return launched_requests_; }

 private:
  // Hands the job back if it cannot be queued. Says whether the caller is now a guest.
  bool Enqueue(std::unique_ptr<Job> job, bool offers_to_stay);
  void Summon();
  bool WelcomesGuests() const;

  void Run();
  void AwaitSummons(Time spin_until);
  void WorkUntilIdle();
  // These do what can be done now, and say whether there was anything.
  absl::StatusOr<bool> Step();
  absl::StatusOr<bool> StepBatches(bool as_guest);
  absl::StatusOr<bool> StepLongJobs();
  bool CompleteLaunched();
  bool TakeNext(BatchQueue& queue);
  bool busy() const { return !pipeline_.empty() || !long_pipeline_.empty(); }
  // Returns when there may be something to do.
  void Sleep();
  bool RoundIsDue() const;
  void CollectArrivals();
  void Complete(Jobs& jobs);
  // Makes later jobs fail with `status`. False if they fail already.
  bool Refuse(const absl::Status& status);
  void FailEverything();

  const std::string name_;
  const kernels::DeviceInfo& info_;
  const ExecutorOptions options_;
  ExecutorObserver& observer_;

  mutable Mutex mutex_;
  std::condition_variable wake_;
  Jobs inbox_ ABSL_GUARDED_BY(mutex_);
  RushDetector rush_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  // Written under the mutex, and read without it while spinning.
  std::atomic<bool> has_mail_ = false;
  std::atomic<Time> next_round_ = kNever;  // When to collect the jobs that set no has_mail_.
  std::atomic<bool> summoned_ = false;     // There is work that no guest is seeing to.
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;

  std::atomic<int> guests_ = 0;
  std::atomic<int64_t> load_nanos_ = 0;
  std::atomic<int64_t> long_load_nanos_ = 0;
  std::atomic<int64_t> queued_ = 0;
  std::atomic<int64_t> launches_ = 0;
  std::atomic<int64_t> launched_requests_ = 0;

  // Whoever holds it has the members below. The thread does while it is awake, a guest for a step.
  alignas(64) std::mutex wheel_;
  absl::Status health_;
  BatchQueue queue_;
  BatchQueue long_queue_{{.max_requests = 1}};
  Pipeline pipeline_;
  LongPipeline long_pipeline_;
  Pulse batch_pulse_, long_pulse_;
  Jobs batch_, dropped_;  // Empty between steps, and kept for their capacity.
  Time spin_until_;
  Time slice_until_;

  std::thread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_EXECUTOR_H_
