#include "tests/kernels/update/emulated_backend.h"

#include <algorithm>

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
inline void Prefetch(const void*) {}
inline float SquareRoot(float value) { return std::sqrt(value); }

namespace update {
inline void AtomicIncrement(uint32_t* count) { ++*count; }
}  // namespace update

}  // namespace sidewarp::kernels::wave

#include "kernels/wave/update/long_runs.h"
#include "kernels/wave/update/short_runs.h"
#include "kernels/wave/update/sort.h"
#include "kernels/wave/update/table_rows.h"
#include "kernels/wave/update/terms.h"

namespace sidewarp::testing {
namespace {

namespace update = kernels::wave::update;

absl::Status RunStage(update::Stage stage, const update::Arguments& arguments, int blocks,
                      kernels::Stream&) {
  union Shared {
    update::CountShared count;
    update::SumShared sum;
    update::MoveShared move;
    update::ShortRunsShared short_runs;
  };
  emulator::RunGrid(blocks, /*cluster_blocks=*/1, update::ThreadsOf(stage), sizeof(Shared),
                    [&](std::byte* memory) {
                      auto& shared = *reinterpret_cast<Shared*>(memory);
                      switch (stage) {
                        case update::Stage::kListTerms:
                          return update::ListTerms(arguments);
                        case update::Stage::kDivideMeans:
                          return update::DivideMeans(arguments);
                        case update::Stage::kCountDigits:
                          return update::CountDigits(arguments, shared.count);
                        case update::Stage::kSumCounts:
                          return update::SumCounts(arguments, shared.sum);
                        case update::Stage::kMoveTerms:
                          return update::MoveTerms(arguments, shared.move);
                        case update::Stage::kShortHalfRuns:
                          return update::ShortRuns<true>(arguments, shared.short_runs);
                        case update::Stage::kShortRuns:
                          return update::ShortRuns<false>(arguments, shared.short_runs);
                        case update::Stage::kLongRuns:
                          return update::LongRuns(arguments);
                        case update::Stage::kReport:
                          return update::Report(arguments);
                      }
                    });
  return absl::OkStatus();
}

absl::Status RunRows(const update::RowsArguments& arguments, kernels::Stream&) {
  emulator::RunGrid(arguments.blocks, /*cluster_blocks=*/1, update::kThreads, /*shared_bytes=*/0,
                    [&](std::byte*) { update::AccessRows(arguments); });
  return absl::OkStatus();
}

}  // namespace

update::Backend EmulatedUpdateBackend() {
  return {.wave_size = kernels::wave::kWaveSize,
          .resident_blocks = 3,
          .launch = RunStage,
          .launch_rows = RunRows};
}

}  // namespace sidewarp::testing
