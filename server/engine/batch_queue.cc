#include "server/engine/batch_queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sidewarp::server {
namespace {

// Nothing signals that a held job has become ready.
constexpr Duration kHeldPollInterval = std::chrono::microseconds(20);

// Nor that a job in a delayed batch has been cancelled.
constexpr Duration kDelayedPollInterval = std::chrono::milliseconds(10);

}  // namespace

void BatchQueue::Line::MoveFirstTo(Jobs& to) {
  cost -= jobs.front()->cost;
  to.push_back(std::move(jobs.front()));
  jobs.pop_front();
}

bool BatchQueue::empty() const {
  return held_.empty() && std::ranges::all_of(lines_, [](const Line& l) { return l.jobs.empty(); });
}

void BatchQueue::Push(std::unique_ptr<Job> job) {
  if (job->workspace.Ready()) {
    Enqueue(std::move(job));
  } else {
    held_.push_back(std::move(job));
  }
}

void BatchQueue::Enqueue(std::unique_ptr<Job> job) {
  const auto found = std::ranges::find(lines_, job->kind, &Line::kind);
  Line& line = found != lines_.end() ? *found : lines_.emplace_back(Line{.kind = job->kind});
  line.cost += job->cost;
  line.jobs.push_back(std::move(job));
}

void BatchQueue::ReleaseHeld(Time now, Jobs& dropped) {
  for (std::unique_ptr<Job>& job : std::exchange(held_, {})) {
    if (job->Abandoned(now)) {
      dropped.push_back(std::move(job));
    } else {
      Push(std::move(job));
    }
  }
}

Time BatchQueue::DueTime(const Line& line) const {
  if (line.jobs.empty()) return kNever;
  const bool full = line.jobs.size() >= limits_.max_requests || line.cost >= limits_.max_cost;
  return line.jobs.front()->submitted + (full ? Duration(0) : limits_.delay);
}

void BatchQueue::Pop(Time now, Jobs& batch, Jobs& dropped) {
  ReleaseHeld(now, dropped);
  for (Line& line : lines_) {
    while (!line.jobs.empty() && line.jobs.front()->Abandoned(now)) line.MoveFirstTo(dropped);
  }
  while (batch.empty() && !lines_.empty()) {
    Line& line = *std::ranges::min_element(lines_, {}, [&](const Line& l) { return DueTime(l); });
    if (DueTime(line) > now) return;
    Fill(line, now, batch, dropped);
  }
}

void BatchQueue::Fill(Line& line, Time now, Jobs& batch, Jobs& dropped) const {
  Duration cost{0};
  size_t plan_bytes = 0;
  while (!line.jobs.empty() && batch.size() < limits_.max_requests) {
    Job& job = *line.jobs.front();
    const bool abandoned = job.Abandoned(now);
    if (!abandoned) {
      cost += job.cost;
      plan_bytes += job.plan_bytes;
      const bool fits =
          cost <= limits_.max_cost && plan_bytes <= kernels::PlanMemory::kProblemBytes;
      if (!fits && !batch.empty()) return;
    }
    line.MoveFirstTo(abandoned ? dropped : batch);
  }
}

void BatchQueue::TakeAll(Jobs& jobs) {
  for (Line& line : lines_) std::ranges::move(line.jobs, std::back_inserter(jobs));
  std::ranges::move(held_, std::back_inserter(jobs));
  lines_.clear();
  held_.clear();
}

Time BatchQueue::NextDue(Time now) const {
  Time due = held_.empty() ? kNever : now + kHeldPollInterval;
  for (const Line& line : lines_) {
    if (!line.jobs.empty()) due = std::min({due, DueTime(line), now + kDelayedPollInterval});
  }
  return due;
}

}  // namespace sidewarp::server
