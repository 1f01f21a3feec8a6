#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/driver_launch.h"
#include "kernels/cuda/mma/backend.h"
#include "kernels/cuda/mma/ptx.cuh"
// The primitives come before the kernel that is written on them.
#include "kernels/cuda/mma/block.h"
#include "kernels/cuda/plan_upload.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::mma {
namespace {

using cuda::ToStatus;

// It sets how many registers a thread may have: 255, or 168 where three blocks fit Hopper.
template <class C>
constexpr int kBlocksPerMultiprocessor = C::kTall || C::kDim > 128 ? (C::kThreads > 128 ? 1 : 2)
                                                                   : 3;

template <class C>
__device__ __forceinline__ void AttendInSharedMemory(const Arguments& arguments) {
  extern __shared__ __align__(128) std::byte memory[];
  static_assert(sizeof(Shared<C>) <= kMaxSharedBytes);
  // From Hopper on, ptxas would read a slow special register whenever it needs this address. After
  // a shuffle it has to keep it, which is worth 5% to the widest prompts.
  void* start = C::kTall ? __cvta_shared_to_generic(Shuffle(SharedAddress(memory), 0)) : memory;
  Attend(arguments, *static_cast<Shared<C>*>(start));
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, kBlocksPerMultiprocessor<C>)
    AttendKernel(const __grid_constant__ Arguments arguments) {
  AttendInSharedMemory<C>(arguments);
}

// ptxas schedules a kernel differently if its name contains "cutlass". Nothing of that library is
// used. On Hopper, float8 prompts up to dim 128 gain up to 4% by it, with the same bits. The other
// tilings gain nothing, or lose up to 17%.
template <class C>
__global__ void __launch_bounds__(C::kThreads, kBlocksPerMultiprocessor<C>)
    AttendKernel_cutlass(const __grid_constant__ Arguments arguments) {
  AttendInSharedMemory<C>(arguments);
}

template <size_t kIndex>
const void* AttendSymbol() {
  constexpr Tiling kTiling = kTilings[kIndex];
  if constexpr (kTiling.stored == DType::kFloat8E4M3 && kTiling.tall && kTiling.dim <= 128) {
    return reinterpret_cast<const void*>(AttendKernel_cutlass<Config<kIndex>>);
  } else {
    return reinterpret_cast<const void*>(AttendKernel<Config<kIndex>>);
  }
}

__global__ void __launch_bounds__(kAppendThreads)
    AppendKernel(const __grid_constant__ Arguments arguments) {
  __shared__ Segment segment;
  AppendOnly(arguments, segment);
}

struct Compiled {
  const void* symbol;
  unsigned threads;
  unsigned shared_bytes;
  CUfunction function = nullptr;
  // Of a flat tiling: how many blocks the GPU holds, and with what shared memory it holds one fewer
  // on each multiprocessor. 0 if those would be too few to keep its memory busy.
  int slots = 0;
  unsigned roomy_shared_bytes = 0;
};

template <size_t... kIndex>
std::array<Compiled, kAppendKernel + 1> CompileAll(std::index_sequence<kIndex...>) {
  return {
      Compiled{AttendSymbol<kIndex>(), Config<kIndex>::kThreads, sizeof(Shared<Config<kIndex>>)}...,
      Compiled{reinterpret_cast<const void*>(AppendKernel), kAppendThreads, 0}};
}

constexpr char kLoading[] = "loading the attention kernels";

// This also loads the kernel, which its first launch would otherwise wait for.
absl::Status AllowSharedBytes(const Compiled& kernel, unsigned bytes) {
  return ToStatus(cudaFuncSetAttribute(kernel.symbol, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(bytes)),
                  kLoading);
}

class Launcher {
 public:
  static absl::StatusOr<Launcher> Create(const cuda::Gpu& gpu);

  Scratch* scratch() const { return reinterpret_cast<Scratch*>(scratch_.data()); }
  int max_cluster_blocks() const { return max_cluster_blocks_; }

  absl::Status operator()(const Upload& upload, const Grid& grid, const Arguments& arguments,
                          Stream& stream) const;

 private:
  absl::Status LoadFlat(Compiled& kernel);
  unsigned SharedBytesFor(const Grid& grid) const;

  cuda::Gpu gpu_;
  Allocation scratch_;
  std::array<Compiled, kAppendKernel + 1> kernels_ =
      CompileAll(std::make_index_sequence<kTilings.size()>());
  cuda::DriverLaunch launch_;
  bool has_hopper_launches_ = false;  // Clusters, and starting before the upload has ended.
  int max_cluster_blocks_ = 1;
};

absl::StatusOr<Launcher> Launcher::Create(const cuda::Gpu& gpu) {
  Launcher launcher;
  launcher.gpu_ = gpu;
  SW_ASSIGN_OR_RETURN(launcher.scratch_, gpu.AllocateFilled(sizeof(Scratch)));
  SW_ASSIGN_OR_RETURN(launcher.launch_, cuda::DriverLaunch::Create());
  SW_RETURN_IF_ERROR(cuda::LoadPlanUpload());
  cudaFuncAttributes built{};
  SW_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&built, AppendKernel), kLoading));
  launcher.has_hopper_launches_ = built.ptxVersion >= 90;
  if (launcher.has_hopper_launches_) launcher.max_cluster_blocks_ = kMaxClusterBlocks;

  for (size_t i = 0; i < launcher.kernels_.size(); ++i) {
    Compiled& kernel = launcher.kernels_[i];
    SW_RETURN_IF_ERROR(ToStatus(cudaGetFuncBySymbol(&kernel.function, kernel.symbol), kLoading));
    SW_RETURN_IF_ERROR(AllowSharedBytes(kernel, kernel.shared_bytes));
    if (i != kAppendKernel && !kTilings[i].tall) SW_RETURN_IF_ERROR(launcher.LoadFlat(kernel));
  }
  return launcher;
}

absl::Status Launcher::LoadFlat(Compiled& kernel) {
  int resident = 0;
  SW_RETURN_IF_ERROR(
      ToStatus(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                   &resident, kernel.symbol, static_cast<int>(kernel.threads), kernel.shared_bytes),
               kLoading));
  if (resident >= 3) {
    int bytes = 0;
    SW_RETURN_IF_ERROR(ToStatus(
        cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu_.ordinal),
        kLoading));
    kernel.slots = resident * gpu_.multiprocessors;
    kernel.roomy_shared_bytes = bytes / resident;  // CUDA adds 1 KB to each block.
    SW_RETURN_IF_ERROR(AllowSharedBytes(kernel, kernel.roomy_shared_bytes));
  }
  if (!has_hopper_launches_) return absl::OkStatus();

  SW_RETURN_IF_ERROR(ToStatus(
      cudaFuncSetAttribute(kernel.symbol, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
      kLoading));
  const cudaLaunchConfig_t config = {.gridDim = kMaxClusterBlocks,
                                     .blockDim = kernel.threads,
                                     .dynamicSmemBytes = kernel.shared_bytes};
  int most = 0;
  SW_RETURN_IF_ERROR(
      ToStatus(cudaOccupancyMaxPotentialClusterSize(&most, kernel.symbol, &config), kLoading));
  max_cluster_blocks_ = std::min(max_cluster_blocks_, most);
  return absl::OkStatus();
}

// A decode's last wave of blocks leaves the memory idle if it is thin. Fewer blocks at a time may
// fill it better.
unsigned Launcher::SharedBytesFor(const Grid& grid) const {
  const Compiled& kernel = kernels_[grid.kernel];
  if (kernel.slots == 0 || grid.blocks <= kernel.slots) return kernel.shared_bytes;
  const auto use = [&](int slots) {
    const double waves = static_cast<double>(grid.blocks) / slots;
    return waves / std::ceil(waves);
  };
  const bool roomy = use(kernel.slots - gpu_.multiprocessors) > use(kernel.slots) + 0.15;
  return roomy ? kernel.roomy_shared_bytes : kernel.shared_bytes;
}

absl::Status Launcher::operator()(const Upload& upload, const Grid& grid,
                                  const Arguments& arguments, Stream& stream) const {
  SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
  std::array<CUlaunchAttribute, 2> attributes;
  unsigned count = 0;
  if (upload.bytes > 0) {
    SW_RETURN_IF_ERROR(cuda::UploadPlan(upload.to, upload.from, upload.bytes, stream));
    if (has_hopper_launches_) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
  }
  if (grid.cluster_blocks > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  }
  const Compiled& kernel = kernels_[grid.kernel];
  const CUlaunchConfig config = {.gridDimX = static_cast<unsigned>(grid.blocks),
                                 .gridDimY = 1,
                                 .gridDimZ = 1,
                                 .blockDimX = kernel.threads,
                                 .blockDimY = 1,
                                 .blockDimZ = 1,
                                 .sharedMemBytes = SharedBytesFor(grid),
                                 .hStream = cuda::Native(stream),
                                 .attrs = attributes.data(),
                                 .numAttrs = count};
  return launch_(config, kernel.function, arguments, grid.argument_bytes, "launching attention");
}

}  // namespace

absl::StatusOr<Backend> MakeBackend(const cuda::Gpu& gpu) {
  SW_ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create(gpu));
  return Backend{.scratch = launcher.scratch(),
                 .max_cluster_blocks = launcher.max_cluster_blocks(),
                 .launch = std::move(launcher)};
}

}  // namespace sidewarp::kernels::mma
