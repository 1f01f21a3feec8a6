#include "tests/kernels/update/emulated_backend.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "tests/kernels/emulator/primitives.h"

// The primitives that the attention kernel does not need.
namespace sidewarp::kernels::wave {

template <class T>
T Shuffle(T value, int from_lane) {
  return std::bit_cast<T>(mma::Shuffle(std::bit_cast<uint32_t>(value), from_lane));
}
inline uint64_t AtomicCompareAndSwap(uint64_t* to, uint64_t expected, uint64_t value) {
  return *to == expected ? std::exchange(*to, value) : *to;
}
inline void AtomicMin(uint64_t* to, uint64_t value) { *to = std::min(*to, value); }
inline float SquareRoot(float value) { return std::sqrt(value); }

}  // namespace sidewarp::kernels::wave

#include "kernels/wave/update/long_runs.h"
#include "kernels/wave/update/short_runs.h"
#include "kernels/wave/update/table_rows.h"
#include "kernels/wave/update/terms.h"

namespace sidewarp::testing {
namespace {

namespace update = kernels::wave::update;

absl::Status RunStage(update::Stage stage, const update::Arguments& arguments, int blocks,
                      kernels::Stream&) {
  using Shared = update::ShortRunsShared;
  emulator::RunGrid(blocks, update::kThreads, sizeof(Shared), [&](std::byte* shared) {
    switch (stage) {
      case update::Stage::kListTerms:
        return update::ListTerms(arguments);
      case update::Stage::kDivideMeans:
        return update::DivideMeans(arguments);
      case update::Stage::kShortRuns:
        return update::ShortRuns(arguments, *reinterpret_cast<Shared*>(shared));
      case update::Stage::kLongRuns:
        return update::LongRuns(arguments);
      case update::Stage::kReport:
        return update::Report(arguments);
    }
  });
  return absl::OkStatus();
}

absl::Status RunRows(const update::RowsArguments& arguments, kernels::Stream&) {
  emulator::RunGrid(arguments.blocks, update::kThreads, /*shared_bytes=*/0,
                    [&](std::byte*) { update::AccessRows(arguments); });
  return absl::OkStatus();
}

absl::Status Sort(const update::SortJob& job, kernels::Stream&) {
  std::ranges::fill(job.scratch, std::byte{0xFF});
  const uint64_t mask = (uint64_t{1} << job.key_bits) - 1;
  std::vector<uint64_t> order(job.count);
  for (int i = 0; i < job.count; ++i) order[i] = (job.keys[i] & mask) << 32 | i;
  std::sort(order.begin(), order.end());
  for (int i = 0; i < job.count; ++i) {
    job.sorted_keys[i] = job.keys[static_cast<uint32_t>(order[i])];
    job.sorted_values[i] = job.values[static_cast<uint32_t>(order[i])];
  }
  return absl::OkStatus();
}

}  // namespace

update::Backend EmulatedUpdateBackend() {
  return {.wave_size = kernels::wave::kWaveSize,
          .resident_blocks = 3,
          .launch = RunStage,
          .launch_rows = RunRows,
          .sort_scratch_bytes = [](int count, int) { return static_cast<size_t>(count); },
          .sort = Sort};
}

}  // namespace sidewarp::testing
