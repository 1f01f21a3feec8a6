// Decides which waiting jobs share the next launch.
#ifndef SIDEWARP_SERVER_ENGINE_BATCH_QUEUE_H_
#define SIDEWARP_SERVER_ENGINE_BATCH_QUEUE_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "server/base/clock.h"
#include "server/engine/job.h"

namespace sidewarp::server {

struct BatchLimits {
  size_t max_requests = 1024;
  // Of the jobs' estimated kernel time. A job that is larger than this goes alone.
  Duration max_cost = std::chrono::milliseconds(5);
  // How long a job may wait for company while its batch is not full.
  Duration delay{0};
};

// It has no thread and reads no clock. Not thread-safe.
class BatchQueue {
 public:
  explicit BatchQueue(const BatchLimits& limits) : limits_(limits) {}

  bool empty() const;
  void Push(std::unique_ptr<Job> job);

  // Moves the next batch, if one is due, to the empty `batch`: the job that has waited longest and
  // those of its kind, in order, up to the limits. Cancelled and late jobs that it comes across go
  // to `dropped`, their status set.
  void Pop(Time now, Jobs& batch, Jobs& dropped);

  void TakeAll(Jobs& jobs);

  // When Pop should next be called. In the past if a batch is waiting, kNever if no job is.
  Time NextDue(Time now) const;

 private:
  struct Line {
    Job::Kind kind;
    std::deque<std::unique_ptr<Job>> jobs;
    Duration cost{0};

    void MoveFirstTo(Jobs& to);
  };

  void Enqueue(std::unique_ptr<Job> job);
  void ReleaseHeld(Time now, Jobs& dropped);
  Time DueTime(const Line& line) const;
  void Fill(Line& line, Time now, Jobs& batch, Jobs& dropped) const;

  const BatchLimits limits_;
  std::deque<Line> lines_;  // One for each kind seen, of which there are few.
  Jobs held_;               // Their clients are still computing their inputs.
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_BATCH_QUEUE_H_
