#include "kernels/cuda/update/update.h"
#include "kernels/cuda/wave.cuh"
// The primitives come before the kernels that are written on them.
#include "kernels/wave/update/long_runs.h"
#include "kernels/wave/update/short_runs.h"
#include "kernels/wave/update/sort.h"
#include "kernels/wave/update/table_rows.h"
#include "kernels/wave/update/terms.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::update {
SW_WAVE_FN void AtomicIncrement(uint32_t* count) { atomicAdd(count, 1); }
}  // namespace sidewarp::kernels::wave::update

namespace sidewarp::kernels::cuda {
namespace {

namespace update = wave::update;
using update::Arguments;
using update::kSortThreads;
using update::kThreads;

// For each multiprocessor: as many as leave a thread the registers that it needs.
constexpr int kShortHalfRunBlocks = 8;
constexpr int kShortRunBlocks = 7;
constexpr int kLongRunBlocks = 4;
constexpr int kMoveBlocks = 4;

// From Hopper on, a stage's blocks are set up while the stage before it ends, and wait here.
__device__ void AwaitEarlierStage() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__global__ void __launch_bounds__(kThreads) ListTerms(const __grid_constant__ Arguments arguments) {
  AwaitEarlierStage();
  update::ListTerms(arguments);
}

__global__ void __launch_bounds__(kThreads)
    DivideMeans(const __grid_constant__ Arguments arguments) {
  AwaitEarlierStage();
  update::DivideMeans(arguments);
}

__global__ void __launch_bounds__(kSortThreads)
    CountDigits(const __grid_constant__ Arguments arguments) {
  __shared__ update::CountShared shared;
  AwaitEarlierStage();
  update::CountDigits(arguments, shared);
}

__global__ void __launch_bounds__(kSortThreads)
    SumCounts(const __grid_constant__ Arguments arguments) {
  __shared__ update::SumShared shared;
  AwaitEarlierStage();
  update::SumCounts(arguments, shared);
}

__global__ void __launch_bounds__(kSortThreads, kMoveBlocks)
    MoveTerms(const __grid_constant__ Arguments arguments) {
  __shared__ update::MoveShared shared;
  AwaitEarlierStage();
  update::MoveTerms(arguments, shared);
}

template <bool kHalves>
__global__ void __launch_bounds__(kThreads, kHalves ? kShortHalfRunBlocks : kShortRunBlocks)
    ShortRuns(const __grid_constant__ Arguments arguments) {
  __shared__ update::ShortRunsShared shared;
  AwaitEarlierStage();
  update::ShortRuns<kHalves>(arguments, shared);
}

__global__ void __launch_bounds__(kThreads, kLongRunBlocks)
    LongRuns(const __grid_constant__ Arguments arguments) {
  AwaitEarlierStage();
  update::LongRuns(arguments);
}

__global__ void __launch_bounds__(kThreads) Report(const __grid_constant__ Arguments arguments) {
  AwaitEarlierStage();
  update::Report(arguments);
}

__global__ void __launch_bounds__(kThreads)
    AccessRows(const __grid_constant__ update::RowsArguments arguments) {
  update::AccessRows(arguments);
}

// By update::Stage.
constexpr void (*kStages[])(Arguments) = {ListTerms,        DivideMeans, CountDigits,
                                          SumCounts,        MoveTerms,   ShortRuns<true>,
                                          ShortRuns<false>, LongRuns,    Report};

template <class Parameter>
absl::Status Start(const Gpu& gpu, void (*kernel)(Parameter), const Parameter& parameter,
                   int blocks, int threads, bool early, Stream& stream) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  cudaLaunchAttribute attribute = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {.gridDim = dim3(blocks),
                                     .blockDim = dim3(threads),
                                     .stream = Native(stream),
                                     .attrs = &attribute,
                                     .numAttrs = early ? 1U : 0U};
  return ToStatus(cudaLaunchKernelEx(&config, kernel, parameter), "launching a write to a table");
}

}  // namespace

absl::StatusOr<update::Backend> MakeUpdateBackend(const Gpu& gpu) {
  // Asking loads a kernel, which takes time and device memory, and is otherwise left to its first
  // use.
  constexpr char kWhat[] = "loading the update kernels";
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  cudaFuncAttributes attributes;
  SW_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&attributes, AccessRows), kWhat));
  for (const auto stage : kStages) {
    SW_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&attributes, stage), kWhat));
  }
  const bool early = attributes.ptxVersion >= 90;  // Whether AwaitEarlierStage does anything.

  update::Backend backend = {.wave_size = wave::kWaveSize,
                             .resident_blocks = kLongRunBlocks * gpu.multiprocessors};
  backend.launch = [gpu, early](update::Stage stage, const Arguments& arguments, int blocks,
                                Stream& stream) {
    return Start(gpu, kStages[static_cast<int>(stage)], arguments, blocks, update::ThreadsOf(stage),
                 early, stream);
  };
  backend.launch_rows = [gpu](const update::RowsArguments& arguments, Stream& stream) {
    return Start(gpu, AccessRows, arguments, arguments.blocks, kThreads, /*early=*/false, stream);
  };
  return backend;
}

}  // namespace sidewarp::kernels::cuda
