#include "kernels/plan_buffer.h"

#include "sidewarp/status_macros.h"

namespace sidewarp::kernels {

absl::StatusOr<PlanBuffer> PlanBuffer::Create(Device& device) {
  PlanBuffer buffer;
  SW_ASSIGN_OR_RETURN(buffer.host_, MapHostMemory(PlanMemory::kBytes + sizeof(FinishState)));
  SW_ASSIGN_OR_RETURN(buffer.registration_,
                      device.RegisterHostMemory(buffer.host_.data(), buffer.host_.size()));
  SW_ASSIGN_OR_RETURN(buffer.device_, device.Allocate(PlanMemory::kBytes));
  return buffer;
}

}  // namespace sidewarp::kernels
