#include "server/engine/executor.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <utility>

#include "server/base/errors.h"
#include "server/base/profiler_range.h"
#include "sidewarp/spin.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

// While a launch runs, spin this long, then look at it this often. A nap makes a result at most a
// few percent late.
constexpr Duration kBusySpin = std::chrono::milliseconds(5);
constexpr Duration kBusyNap = std::chrono::microseconds(100);

// Waking the executor, and then a thread for the reply, takes about this long.
constexpr Duration kLongestVisit = std::chrono::microseconds(100);
constexpr Duration kMostGuestLoad = std::chrono::microseconds(40);

Duration EstimateCost(const Work& work, const kernels::DeviceInfo& info) {
  constexpr Duration kPerRequest = std::chrono::microseconds(1);
  const double bytes = work.memory_bytes + work.surcharge_bytes;
  const std::chrono::duration<double> seconds(
      std::max(work.flops / info.flops_per_second, bytes / info.bytes_per_second));
  // Capped, so that sums of costs cannot overflow.
  return kPerRequest + std::chrono::duration_cast<Duration>(
                           std::min<std::chrono::duration<double>>(seconds, std::chrono::hours(1)));
}

bool IsLong(const Job& job, const BatchLimits& limits) {
  constexpr size_t kCopiedBytesPerNano = 50;  // PCIe 5.
  return std::max(job.cost, Duration(job.workspace.copied_bytes() / kCopiedBytesPerNano)) >
         limits.max_cost;
}

void HandBack(std::unique_ptr<Job> job) {
  Job::Completion completion = std::move(job->completion);
  completion(std::move(job));
}

}  // namespace

Executor::Executor(std::string name, const kernels::DeviceInfo& info, Pipeline pipeline,
                   LongPipeline long_pipeline, const ExecutorOptions& options,
                   ExecutorObserver& observer)
    : name_(std::move(name)),
      info_(info),
      options_(options),
      observer_(observer),
      queue_(options.batch),
      pipeline_(std::move(pipeline)),
      long_pipeline_(std::move(long_pipeline)),
      thread_([this] { Run(); }) {}

Executor::~Executor() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Executor::Submit(std::unique_ptr<Job> job) {
  Enqueue(std::move(job), /*offers_to_stay=*/false);
}

void Executor::SubmitAsGuest(std::unique_ptr<Job> job, absl::FunctionRef<bool()> leave) {
  if (!Enqueue(std::move(job), /*offers_to_stay=*/true)) return;
  const Time end = Clock::now() + std::min(options_.spin, kLongestVisit);
  // It never yields its core, which it might not get back for milliseconds.
  while (!leave() && WelcomesGuests() && Clock::now() < end) {
    const std::unique_lock wheel(wheel_, std::try_to_lock);
    if (!wheel.owns_lock()) {
      PauseInSpin();
      continue;
    }
    if (health_.ok()) health_ = StepBatches(/*as_guest=*/true).status();
    if (!health_.ok()) break;
  }
  if (--guests_ == 0 && load_nanos_ > 0) Summon();
}

bool Executor::WelcomesGuests() const {
  return load() <= kMostGuestLoad && options_.batch.delay == Duration(0) &&
         next_round_.load() == kNever;
}

bool Executor::Enqueue(std::unique_ptr<Job> job, bool offers_to_stay) {
  bool guest = false;
  bool wake = false;
  if (job->HasWork()) {
    job->cost = EstimateCost(job->work, info_);
    job->submitted = Clock::now();
    const MutexLock lock(mutex_);
    job->status = failure_;
    if (failure_.ok()) {
      ++queued_;
      load_nanos_ += job->cost.count();
      if (!job->prompt && options_.rush_round > Duration(0) && rush_.Arrive(job->submitted)) {
        wake = next_round_.load() == kNever;
        if (wake) next_round_ = job->submitted + options_.rush_round;
      } else {
        has_mail_ = true;
        guest = offers_to_stay && WelcomesGuests() && !job->workspace.copies();
        wake = !guest;
      }
      if (guest) ++guests_;
      if (wake && !summoned_) summoned_ = true;
      inbox_.push_back(std::exchange(job, nullptr));
    }
  }
  if (job != nullptr) HandBack(std::move(job));
  if (wake) wake_.notify_one();
  return guest;
}

void Executor::Summon() {
  {
    const MutexLock lock(mutex_);
    summoned_ = true;
  }
  wake_.notify_one();
}

absl::Status Executor::failure() const {
  const MutexLock lock(mutex_);
  return failure_;
}

void Executor::Fail(const absl::Status& why) {
  if (!Refuse(
          absl::UnavailableError(absl::StrCat("device ", name_, " has failed: ", why.message()))))
    return;
  observer_.OnFailure(name_, why);
  Summon();
}

bool Executor::Refuse(const absl::Status& status) {
  const MutexLock lock(mutex_);
  failure_.Update(status);
  return !failed_.exchange(true);
}

void Executor::Run() {
  pthread_setname_np(pthread_self(), "sw-executor");
  // By default a timed wait may last 50 microseconds longer, which is more than a round.
  prctl(PR_SET_TIMERSLACK, 1000UL);
  std::unique_lock wheel(wheel_);
  while (health_.ok() && !stopping_ && !failed_) {
    const Time spin_until = spin_until_;
    wheel.unlock();
    AwaitSummons(spin_until);
    if (!SpinUntil(kLongestVisit, [&] { return wheel.try_lock(); })) wheel.lock();
    WorkUntilIdle();
  }
  if (!health_.ok()) Fail(health_);
  Refuse(absl::UnavailableError("the server is stopping"));
  health_ = failure();
  FailEverything();
}

void Executor::AwaitSummons(Time spin_until) {
  const auto wanted = [this] { return summoned_ || stopping_; };
  SpinUntil(spin_until - Clock::now(), wanted);
  MutexLock lock(mutex_);
  while (!wanted()) lock.Wait(wake_);
  summoned_ = false;
}

void Executor::WorkUntilIdle() {
  const auto over = [this] {
    return !health_.ok() || stopping_ || failed_ ||
           (load_nanos_ == 0 && next_round_.load() == kNever);
  };
  const auto stepped = [&] {
    const absl::StatusOr<bool> progress = Step();
    health_ = progress.status();
    return progress.value_or(true) || over();
  };
  while (!over()) {
    if (SpinUntil(busy() ? kBusySpin : spin_until_ - Clock::now(), stepped)) continue;
    do {
      Sleep();
    } while (!stepped());
  }
}

absl::StatusOr<bool> Executor::Step() {
  SW_ASSIGN_OR_RETURN(const bool moved_batches, StepBatches(/*as_guest=*/false));
  SW_ASSIGN_OR_RETURN(const bool moved_long_jobs, StepLongJobs());
  return moved_batches || moved_long_jobs;
}

absl::StatusOr<bool> Executor::StepBatches(bool as_guest) {
  SW_RETURN_IF_ERROR(pipeline_.Retire(batch_));
  if (!batch_.empty()) batch_pulse_.Beat(/*busy=*/!pipeline_.empty());
  const bool completed = CompleteLaunched();
  if (has_mail_ || RoundIsDue()) CollectArrivals();
  // Asked after the last arrival, as a CPU would do that job's work on the guest's thread.
  if (as_guest && !WelcomesGuests()) return completed;
  if (!pipeline_.WantsMore() || !TakeNext(queue_)) return completed;
  if (pipeline_.empty()) batch_pulse_.Beat(/*busy=*/true);
  SW_RETURN_IF_ERROR(pipeline_.Start(batch_));
  slice_until_ = Clock::now() + options_.slice_after_short;
  return true;
}

absl::StatusOr<bool> Executor::StepLongJobs() {
  if (long_pipeline_.WantsMore() && TakeNext(long_queue_)) {
    long_load_nanos_ += batch_.front()->cost.count();
    if (long_pipeline_.empty()) long_pulse_.Beat(/*busy=*/true);
    SW_RETURN_IF_ERROR(long_pipeline_.Start(batch_));
    return true;
  }
  if (long_pipeline_.empty()) return false;
  SW_ASSIGN_OR_RETURN(const bool moved,
                      long_pipeline_.Advance(Clock::now() < slice_until_, batch_));
  if (moved) long_pulse_.Beat(/*busy=*/!long_pipeline_.empty());
  if (!batch_.empty()) {
    // A batch that has waited behind this job is not to blame for that time.
    batch_pulse_.Beat(/*busy=*/!pipeline_.empty());
    long_load_nanos_ -= batch_.front()->cost.count();
  }
  CompleteLaunched();
  return moved;
}

bool Executor::CompleteLaunched() {
  if (batch_.empty()) return false;
  const ProfilerRange range("complete");
  ++launches_;
  launched_requests_ += std::ssize(batch_);
  observer_.OnLaunch(name_, batch_);
  const bool prompt = std::ranges::any_of(batch_, &Job::prompt);
  Complete(batch_);
  if (prompt) spin_until_ = Clock::now() + options_.spin;
  return true;
}

bool Executor::TakeNext(BatchQueue& queue) {
  if (queue.empty()) return false;
  queue.Pop(Clock::now(), batch_, dropped_);
  queued_ -= std::ssize(batch_) + std::ssize(dropped_);
  if (!dropped_.empty()) Complete(dropped_);
  return !batch_.empty();
}

void Executor::Sleep() {
  const Time now = Clock::now();
  const Time until =
      busy() ? now + kBusyNap : std::min(queue_.NextDue(now), long_queue_.NextDue(now));
  MutexLock lock(mutex_);
  if (has_mail_ || stopping_) return;
  lock.WaitUntil(wake_, std::min(until, next_round_.load()));
}

bool Executor::RoundIsDue() const {
  const Time round = next_round_;
  if (round == kNever) return false;
  // A launch that is about to start anyway takes them along.
  const bool launching = pipeline_.WantsMore() && !queue_.empty();
  return launching || Clock::now() >= round;
}

void Executor::CollectArrivals() {
  {
    const MutexLock lock(mutex_);
    batch_.swap(inbox_);
    has_mail_ = false;
    // While the rush lasts the next round is booked now, so that no arrival has to wake anyone.
    if (next_round_.load() != kNever) {
      const Time now = Clock::now();
      next_round_ = rush_.Lasts(now) ? now + options_.rush_round : kNever;
    }
  }
  for (std::unique_ptr<Job>& job : batch_) {
    BatchQueue& queue = IsLong(*job, options_.batch) ? long_queue_ : queue_;
    queue.Push(std::move(job));
  }
  batch_.clear();
}

void Executor::Complete(Jobs& jobs) {
  Duration cost{0};
  for (const auto& job : jobs) cost += job->cost;
  load_nanos_ -= cost.count();
  for (std::unique_ptr<Job>& job : jobs) HandBack(std::move(job));
  jobs.clear();
}

void Executor::FailEverything() {
  const auto fail_batch = [this] {
    for (const auto& job : batch_) job->status = health_;
    Complete(batch_);
  };
  CollectArrivals();
  queue_.TakeAll(batch_);
  long_queue_.TakeAll(batch_);
  queued_ = 0;
  fail_batch();  // First, since a hung device never gives up the others.
  pipeline_.Abandon(batch_);
  long_pipeline_.Abandon(batch_);
  batch_pulse_.Beat(/*busy=*/false);
  long_pulse_.Beat(/*busy=*/false);
  fail_batch();
}

}  // namespace sidewarp::server
