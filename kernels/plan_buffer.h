// The owner of one launch's PlanMemory.
#ifndef SIDEWARP_KERNELS_PLAN_BUFFER_H_
#define SIDEWARP_KERNELS_PLAN_BUFFER_H_

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/device.h"
#include "kernels/kernel.h"

namespace sidewarp::kernels {

class PlanBuffer {
 public:
  static absl::StatusOr<PlanBuffer> Create(Device& device);

  PlanMemory memory() const { return {.host = host_.data(), .device = device_.data()}; }
  FinishState* finish() const {
    return reinterpret_cast<FinishState*>(host_.data() + PlanMemory::kBytes);
  }

 private:
  Allocation host_;
  Allocation registration_;
  Allocation device_;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_PLAN_BUFFER_H_
