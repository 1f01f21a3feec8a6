// The jobs that are too long for others to wait behind.
#ifndef SIDEWARP_SERVER_ENGINE_LONG_PIPELINE_H_
#define SIDEWARP_SERVER_ENGINE_LONG_PIPELINE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/plan_buffer.h"
#include "server/engine/job.h"
#include "server/engine/stage.h"

namespace sidewarp::server {

// One job uploads while a second computes and a third downloads. The copies have streams of their
// own, and the host moves a job on only when its stage is over, so all that a short batch can find
// ahead of it is one launch. An error means that the device has failed. Not thread-safe.
class LongPipeline {
 public:
  static constexpr Duration kSlice = std::chrono::milliseconds(1);

  // `compute` is the stream of all the device's launches, and must outlive this.
  static absl::StatusOr<LongPipeline> Create(kernels::Device& device, kernels::Stream& compute);

  bool empty() const { return uploading_.empty() && computing_.empty() && downloading_.empty(); }
  bool WantsMore() const { return uploading_.empty(); }

  // Takes the one job of `batch` even if it fails. REQUIRES: WantsMore().
  absl::Status Start(Jobs& batch);

  // Starts what can start now, and says whether there was anything. If `slice`, a launch takes only
  // the pieces of about kSlice. Moves a job that is done to the empty `done`, with its timing set;
  // one that was given up between two launches has its status set too.
  absl::StatusOr<bool> Advance(bool slice, Jobs& done);

  // Waits for the device to stop, if it can, and gives up all jobs.
  void Abandon(Jobs& jobs);

 private:
  // Holds one job or none.
  struct Station {
    Jobs jobs;
    Stage stage;
    bool running = false;

    bool empty() const { return jobs.empty(); }
    Job& job() const { return *jobs.front(); }
    bool idle() const { return !empty() && !running; }
    absl::Status Start(kernels::Stream& stream, absl::FunctionRef<absl::Status()> give_work);
    // Notices the end of the stage, and adds its time to the job's.
    absl::Status Poll(Duration Timing::* total);
  };

  absl::Status LaunchNext(bool slice);

  std::unique_ptr<kernels::Stream> upload_, download_;
  kernels::Stream* compute_ = nullptr;
  kernels::PlanBuffer plan_;
  Station uploading_, computing_, downloading_;
  int64_t launched_pieces_ = 0;  // Of the job that is computing.
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_LONG_PIPELINE_H_
