#include "kernels/cuda/update/sort.h"
#include "kernels/cuda/update/update.h"
#include "kernels/cuda/wave.cuh"
// The primitives come before the kernels that are written on them.
#include "kernels/wave/update/long_runs.h"
#include "kernels/wave/update/short_runs.h"
#include "kernels/wave/update/table_rows.h"
#include "kernels/wave/update/terms.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace {

namespace update = wave::update;
using update::Arguments;
using update::kThreads;

// That leaves each thread 64 registers.
constexpr int kShortRunBlocks = 8;
constexpr int kLongRunBlocks = 4;

__global__ void __launch_bounds__(kThreads) ListTerms(const __grid_constant__ Arguments arguments) {
  update::ListTerms(arguments);
}

__global__ void __launch_bounds__(kThreads)
    DivideMeans(const __grid_constant__ Arguments arguments) {
  update::DivideMeans(arguments);
}

__global__ void __launch_bounds__(kThreads, kShortRunBlocks)
    ShortRuns(const __grid_constant__ Arguments arguments) {
  __shared__ update::ShortRunsShared shared;
  update::ShortRuns(arguments, shared);
}

__global__ void __launch_bounds__(kThreads, kLongRunBlocks)
    LongRuns(const __grid_constant__ Arguments arguments) {
  update::LongRuns(arguments);
}

__global__ void __launch_bounds__(kThreads) Report(const __grid_constant__ Arguments arguments) {
  update::Report(arguments);
}

__global__ void __launch_bounds__(kThreads)
    AccessRows(const __grid_constant__ update::RowsArguments arguments) {
  update::AccessRows(arguments);
}

// By update::Stage.
constexpr void (*kStages[])(Arguments) = {ListTerms, DivideMeans, ShortRuns, LongRuns, Report};

template <class Parameter>
absl::Status Start(const Gpu& gpu, void (*kernel)(Parameter), const Parameter& parameter,
                   int blocks, Stream& stream) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  void* parameters[] = {const_cast<Parameter*>(&parameter)};
  return ToStatus(cudaLaunchKernel(kernel, blocks, kThreads, parameters, 0, Native(stream)),
                  "launching a write to a table");
}

// A failure here is the device's, and fails the sort that follows.
size_t SortScratchBytes(const Gpu& gpu, int count, int key_bits) {
  size_t bytes = 0;
  gpu.MakeCurrent().IgnoreError();
  SortPairs(nullptr, bytes, nullptr, nullptr, nullptr, nullptr, count, key_bits, nullptr);
  return bytes;
}

// A kernel is loaded when it is first used, which takes time and device memory.
absl::Status LoadKernels(const Gpu& gpu) {
  constexpr char kWhat[] = "loading the update kernels";
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  cudaFuncAttributes attributes;
  for (const auto stage : kStages) {
    SW_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&attributes, stage), kWhat));
  }
  SW_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&attributes, AccessRows), kWhat));

  for (const int count : {1, 1 << 16}) {  // CUB has other kernels for what fits in one block.
    size_t bytes = SortScratchBytes(gpu, count, 32);
    SW_ASSIGN_OR_RETURN(const Allocation scratch, gpu.Allocate(bytes));
    SW_ASSIGN_OR_RETURN(const Allocation memory, gpu.AllocateFilled(3 * sizeof(uint32_t) * count));
    auto* const zeros = reinterpret_cast<uint32_t*>(memory.data());
    uint32_t* const keys = zeros + count;
    SW_RETURN_IF_ERROR(ToStatus(
        SortPairs(scratch.data(), bytes, zeros, keys, zeros, keys + count, count, 32, nullptr),
        kWhat));
    SW_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(nullptr), kWhat));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<update::Backend> MakeUpdateBackend(const Gpu& gpu) {
  SW_RETURN_IF_ERROR(LoadKernels(gpu));
  update::Backend backend = {.wave_size = wave::kWaveSize,
                             .resident_blocks = kLongRunBlocks * gpu.multiprocessors};
  backend.launch = [gpu](update::Stage stage, const Arguments& arguments, int blocks,
                         Stream& stream) {
    return Start(gpu, kStages[static_cast<int>(stage)], arguments, blocks, stream);
  };
  backend.launch_rows = [gpu](const update::RowsArguments& arguments, Stream& stream) {
    return Start(gpu, AccessRows, arguments, arguments.blocks, stream);
  };
  backend.sort_scratch_bytes = [gpu](int count, int key_bits) {
    return SortScratchBytes(gpu, count, key_bits);
  };
  backend.sort = [gpu](const update::SortJob& job, Stream& stream) {
    SW_RETURN_IF_ERROR(gpu.MakeCurrent());
    size_t bytes = job.scratch.size();
    return ToStatus(SortPairs(job.scratch.data(), bytes, job.keys, job.sorted_keys, job.values,
                              job.sorted_values, job.count, job.key_bits, Native(stream)),
                    "sorting an update's ids");
  };
  return backend;
}

}  // namespace sidewarp::kernels::cuda
