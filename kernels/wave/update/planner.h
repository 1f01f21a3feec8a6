// The host half of the kernels that change tables, for any GPU.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "kernels/wave/update/plan.h"
#include "kernels/wave/update/rows_plan.h"

namespace sidewarp::kernels::wave::update {

// A stable sort of pairs by the lowest `key_bits` of their keys.
struct SortJob {
  const uint32_t* keys = nullptr;
  const uint32_t* values = nullptr;
  uint32_t* sorted_keys = nullptr;
  uint32_t* sorted_values = nullptr;
  int count = 0;
  int key_bits = 0;
  std::span<std::byte> scratch;
};

// What a vendor supplies. Launches have blocks of kThreads.
struct Backend {
  int wave_size = 0;
  int resident_blocks = 0;  // Of kLongRuns.
  std::function<absl::Status(Stage, const Arguments&, int blocks, Stream&)> launch;
  std::function<absl::Status(const RowsArguments&, Stream&)> launch_rows;
  std::function<size_t(int count, int key_bits)> sort_scratch_bytes;  // Thread-safe.
  std::function<absl::Status(const SortJob&, Stream&)> sort;
};

std::unique_ptr<UpdateKernel> MakeUpdate(Backend backend);
std::unique_ptr<RowsKernel> MakeRows(Backend backend);

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_PLANNER_H_
