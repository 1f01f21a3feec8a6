#include "server/engine/pipeline.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "server/base/profiler_range.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

absl::StatusOr<Pipeline> Pipeline::Create(kernels::Device& device) {
  Pipeline pipeline;
  for (auto* stream : {&pipeline.upload_, &pipeline.compute_, &pipeline.download_}) {
    SW_ASSIGN_OR_RETURN(*stream, device.CreateStream());
  }
  for (Slot& slot : pipeline.slots_) {
    SW_ASSIGN_OR_RETURN(slot.plan, kernels::PlanBuffer::Create(device));
    SW_ASSIGN_OR_RETURN(slot.done, device.CreateEvent(kernels::Event::Kind::kPlain));
    for (Stage* stage : {&slot.upload, &slot.kernel, &slot.download}) {
      SW_ASSIGN_OR_RETURN(*stage, Stage::Create(device));
    }
  }
  return pipeline;
}

bool Pipeline::WantsMore() const {
  // Without copies to overlap, one batch behind the running one is enough to hide the launch.
  return count_ < (slots_[oldest_].copies ? slots_.size() : 2);
}

absl::Status Pipeline::Start(Jobs& batch) {
  const ProfilerRange range(batch.front()->op);
  Slot& slot = slots_[(oldest_ + count_++) % slots_.size()];
  slot.jobs.swap(batch);
  slot.started = Clock::now();
  slot.copies =
      std::ranges::any_of(slot.jobs, [](const auto& job) { return job->workspace.copies(); });
  return slot.copies ? StartWithCopies(slot) : StartInPlace(slot);
}

// These are the calls for which microseconds count, so they go without timed events.
absl::Status Pipeline::StartInPlace(Slot& slot) {
  kernels::PlanMemory plan = slot.plan.memory();
  plan.finish = slot.plan.finish();
  *plan.finish = kernels::FinishState::kUnknown;
  SW_RETURN_IF_ERROR(slot.jobs.front()->Launch(slot.jobs, plan, *compute_));
  return compute_->Record(*slot.done);
}

absl::Status Pipeline::StartWithCopies(Slot& slot) {
  const auto copy = [&](Stage& stage, kernels::Stream& stream, auto direction) {
    return stage.Start(stream, [&] {
      for (const auto& job : slot.jobs) SW_RETURN_IF_ERROR((job->workspace.*direction)(stream));
      return absl::OkStatus();
    });
  };
  SW_RETURN_IF_ERROR(copy(slot.upload, *upload_, &Workspace::Upload));
  SW_RETURN_IF_ERROR(compute_->Wait(slot.upload.end()));
  SW_RETURN_IF_ERROR(slot.kernel.Start(*compute_, [&] {
    return slot.jobs.front()->Launch(slot.jobs, slot.plan.memory(), *compute_);
  }));
  SW_RETURN_IF_ERROR(download_->Wait(slot.kernel.end()));
  return copy(slot.download, *download_, &Workspace::Download);
}

absl::StatusOr<bool> Pipeline::Slot::Finished() const {
  if (copies) return download.Finished();
  const kernels::FinishState state =
      std::atomic_ref(*plan.finish()).load(std::memory_order_acquire);
  if (state == kernels::FinishState::kFinished) return true;
  // Asking the driver would delay seeing the signal, but only the driver reports a failure.
  constexpr Duration kTrustPromise = std::chrono::microseconds(100);
  if (state == kernels::FinishState::kPromised && Clock::now() - started < kTrustPromise)
    return false;
  return done->Reached();
}

absl::Status Pipeline::Retire(Jobs& batch) {
  if (empty()) return absl::OkStatus();
  Slot& slot = slots_[oldest_];
  SW_ASSIGN_OR_RETURN(const bool done, slot.Finished());
  if (!done) return absl::OkStatus();

  const Time now = Clock::now();
  Timing timing = {.kernel = now - std::max(slot.started, last_retired_),
                   .requests_in_launch = static_cast<int>(slot.jobs.size())};
  if (slot.copies) {
    SW_ASSIGN_OR_RETURN(const Duration upload, slot.upload.Elapsed());
    SW_ASSIGN_OR_RETURN(const Duration download, slot.download.Elapsed());
    SW_ASSIGN_OR_RETURN(timing.kernel, slot.kernel.Elapsed());
    timing.copy = upload + download;
  }
  for (const auto& job : slot.jobs) {
    job->timing = timing;
    job->timing.queue = slot.started - job->submitted;
  }
  batch.swap(slot.jobs);
  last_retired_ = now;
  oldest_ = (oldest_ + 1) % slots_.size();
  --count_;
  return absl::OkStatus();
}

void Pipeline::Abandon(Jobs& jobs) {
  for (auto* stream : {&upload_, &compute_, &download_}) (*stream)->Synchronize().IgnoreError();
  for (Slot& slot : slots_) {
    std::ranges::move(slot.jobs, std::back_inserter(jobs));
    slot.jobs.clear();
  }
  count_ = 0;
}

}  // namespace sidewarp::server
