#include "server/engine/long_pipeline.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "server/base/profiler_range.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

absl::StatusOr<LongPipeline> LongPipeline::Create(kernels::Device& device,
                                                  kernels::Stream& compute) {
  LongPipeline pipeline;
  pipeline.compute_ = &compute;
  SW_ASSIGN_OR_RETURN(pipeline.upload_, device.CreateStream());
  SW_ASSIGN_OR_RETURN(pipeline.download_, device.CreateStream());
  SW_ASSIGN_OR_RETURN(pipeline.plan_, kernels::PlanBuffer::Create(device));
  for (Station* station : {&pipeline.uploading_, &pipeline.computing_, &pipeline.downloading_}) {
    SW_ASSIGN_OR_RETURN(station->stage, Stage::Create(device));
  }
  return pipeline;
}

absl::Status LongPipeline::Station::Start(kernels::Stream& stream,
                                          absl::FunctionRef<absl::Status()> give_work) {
  running = true;
  return stage.Start(stream, give_work);
}

absl::Status LongPipeline::Station::Poll(Duration Timing::* total) {
  if (!running) return absl::OkStatus();
  SW_ASSIGN_OR_RETURN(const bool finished, stage.Finished());
  if (!finished) return absl::OkStatus();
  SW_ASSIGN_OR_RETURN(const Duration elapsed, stage.Elapsed());
  job().timing.*total += elapsed;
  running = false;
  return absl::OkStatus();
}

absl::Status LongPipeline::Start(Jobs& batch) {
  uploading_.jobs.swap(batch);
  Job& job = uploading_.job();
  job.timing = {.queue = Clock::now() - job.submitted, .requests_in_launch = 1};
  if (!job.workspace.copies()) return absl::OkStatus();
  return uploading_.Start(*upload_, [&] { return job.workspace.Upload(*upload_); });
}

absl::StatusOr<bool> LongPipeline::Advance(bool slice, Jobs& done) {
  SW_RETURN_IF_ERROR(uploading_.Poll(&Timing::copy));
  SW_RETURN_IF_ERROR(computing_.Poll(&Timing::kernel));
  SW_RETURN_IF_ERROR(downloading_.Poll(&Timing::copy));

  if (downloading_.idle()) {
    done.swap(downloading_.jobs);
  } else if (computing_.idle() && launched_pieces_ < computing_.job().CountPieces()) {
    if (computing_.job().Abandoned(Clock::now())) {
      done.swap(computing_.jobs);
    } else {
      SW_RETURN_IF_ERROR(LaunchNext(slice));
    }
  } else if (computing_.idle() && downloading_.empty()) {
    downloading_.jobs.swap(computing_.jobs);
    if (const Workspace& workspace = downloading_.job().workspace; workspace.copies()) {
      SW_RETURN_IF_ERROR(
          downloading_.Start(*download_, [&] { return workspace.Download(*download_); }));
    }
  } else if (uploading_.idle() && computing_.empty()) {
    computing_.jobs.swap(uploading_.jobs);
    launched_pieces_ = 0;
  } else {
    return false;
  }
  return true;
}

absl::Status LongPipeline::LaunchNext(bool slice) {
  const Job& job = computing_.job();
  const ProfilerRange range(job.op);
  const int64_t pieces = job.CountPieces();
  const double share = slice ? std::chrono::duration<double>(kSlice) / job.cost : 1;
  const int64_t count = std::max<int64_t>(std::llround(share * static_cast<double>(pieces)), 1);
  const int64_t begin = launched_pieces_;
  launched_pieces_ = std::min(begin + count, pieces);
  return computing_.Start(*compute_, [&] {
    if (launched_pieces_ - begin == pieces) {
      return job.Launch(computing_.jobs, plan_.memory(), *compute_);
    }
    return job.LaunchPieces(begin, launched_pieces_, plan_.memory(), *compute_);
  });
}

void LongPipeline::Abandon(Jobs& jobs) {
  for (kernels::Stream* stream : {upload_.get(), compute_, download_.get()}) {
    stream->Synchronize().IgnoreError();
  }
  for (Station* station : {&uploading_, &computing_, &downloading_}) {
    std::ranges::move(station->jobs, std::back_inserter(jobs));
    station->jobs.clear();
    station->running = false;
  }
}

}  // namespace sidewarp::server
