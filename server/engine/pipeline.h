// The batches that are on their way through one device.
#ifndef SIDEWARP_SERVER_ENGINE_PIPELINE_H_
#define SIDEWARP_SERVER_ENGINE_PIPELINE_H_

#include <array>
#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/plan_buffer.h"
#include "server/engine/job.h"
#include "server/engine/stage.h"

namespace sidewarp::server {

// Upload, kernel and download run on a stream each, so that those of neighbouring batches overlap.
// Batches leave in the order in which they came. An error means that the device has failed.
// Not thread-safe.
class Pipeline {
 public:
  static absl::StatusOr<Pipeline> Create(kernels::Device& device);

  kernels::Stream& compute_stream() const { return *compute_; }

  bool empty() const { return count_ == 0; }
  // Whether another batch would keep the device busier. If not, it should wait and grow.
  bool WantsMore() const;

  // Takes the jobs of `batch` even if it fails. REQUIRES: WantsMore().
  absl::Status Start(Jobs& batch);

  // If the oldest batch is done, moves it to the empty `batch` with its timing set.
  absl::Status Retire(Jobs& batch);

  // Waits for the device to stop, if it can, and gives up all jobs.
  void Abandon(Jobs& jobs);

 private:
  struct Slot {
    Jobs jobs;
    kernels::PlanBuffer plan;
    Time started;
    bool copies = false;
    Stage upload, kernel, download;        // If it copies.
    std::unique_ptr<kernels::Event> done;  // If not.

    absl::StatusOr<bool> Finished() const;
  };

  absl::Status StartInPlace(Slot& slot);
  absl::Status StartWithCopies(Slot& slot);

  std::unique_ptr<kernels::Stream> upload_, compute_, download_;
  std::array<Slot, 3> slots_;
  size_t oldest_ = 0;
  size_t count_ = 0;
  Time last_retired_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_PIPELINE_H_
