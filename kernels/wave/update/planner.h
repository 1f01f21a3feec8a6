// The host half of the kernels that change tables, for any GPU.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_

#include <functional>
#include <memory>

#include "kernels/wave/update/plan.h"
#include "kernels/wave/update/rows_plan.h"

namespace sidewarp::kernels::wave::update {

// What a vendor supplies. A stage has blocks of ThreadsOf(stage), and launch_rows of kThreads.
struct Backend {
  int wave_size = 0;
  int resident_blocks = 0;  // Of kLongRuns.
  std::function<absl::Status(Stage, const Arguments&, int blocks, Stream&)> launch;
  std::function<absl::Status(const RowsArguments&, Stream&)> launch_rows;
};

std::unique_ptr<UpdateKernel> MakeUpdate(Backend backend);
std::unique_ptr<RowsKernel> MakeRows(Backend backend);

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_
