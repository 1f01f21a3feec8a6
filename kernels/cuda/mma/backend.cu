#include <array>
#include <utility>

#include "kernels/allocation.h"
#include "kernels/cuda/mma/backend.h"
#include "kernels/cuda/mma/ptx.cuh"
// The primitives come before the kernel that is written on them.
#include "kernels/cuda/mma/block.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::mma {
namespace {

using cuda::ToStatus;

// As many as Hopper has shared memory for. It sets how many registers a thread may have.
template <class C>
constexpr int kBlocksPerMultiprocessor = C::kTall || C::kDim > 128 ? 2 : 3;

template <class C>
__global__ void __launch_bounds__(C::kThreads, kBlocksPerMultiprocessor<C>)
    AttendKernel(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) std::byte memory[];
  static_assert(sizeof(Shared<C>) <= kMaxSharedBytes);
  Attend(arguments, As<Shared<C>>(memory));
}

__global__ void __launch_bounds__(kAppendThreads)
    AppendKernel(const __grid_constant__ Arguments arguments) {
  __shared__ Segment segment;
  AppendOnly(arguments, segment);
}

// The copy engine would hold up the launch behind it for several microseconds longer.
constexpr int kUploadThreads = 256;
__global__ void __launch_bounds__(kUploadThreads) UploadKernel(Upload upload) {
  LetNextLaunchStart();
  const size_t at = (blockIdx.x * kUploadThreads + threadIdx.x) * sizeof(Words);
  if (at < upload.bytes) As<Words>(upload.to + at) = As<Words>(upload.from + at);
}

absl::Status Start(Upload upload, Stream& stream) {
  const size_t blocks = (upload.bytes / sizeof(Words) + kUploadThreads - 1) / kUploadThreads;
  void* parameters[] = {&upload};
  return ToStatus(
      cudaLaunchKernel(UploadKernel, blocks, kUploadThreads, parameters, 0, cuda::Native(stream)),
      "uploading attention's plan");
}

struct Compiled {
  void (*function)(Arguments);
  int threads;
  int shared_bytes;
};

template <size_t... kIndex>
std::array<Compiled, kAppendKernel + 1> CompileAll(std::index_sequence<kIndex...>) {
  return {Compiled{AttendKernel<Config<kIndex>>, Config<kIndex>::kThreads,
                   sizeof(Shared<Config<kIndex>>)}...,
          Compiled{AppendKernel, kAppendThreads, 0}};
}

absl::StatusOr<Allocation> MakeScratch(const cuda::Gpu& gpu) {
  constexpr char kWhat[] = "allocating attention's scratch memory";
  void* data = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(cudaMalloc(&data, sizeof(Scratch)), kWhat));
  Allocation scratch(data, sizeof(Scratch), [gpu, data] {
    if (gpu.MakeCurrent().ok()) ToStatus(cudaFree(data), "cudaFree").IgnoreError();
  });
  SW_RETURN_IF_ERROR(ToStatus(cudaMemset(data, 0, sizeof(Scratch)), kWhat));
  // The launches' streams would not wait for it.
  SW_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(nullptr), kWhat));
  return scratch;
}

}  // namespace

absl::StatusOr<Backend> MakeBackend(const cuda::Gpu& gpu) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  const auto kernels = CompileAll(std::make_index_sequence<kTilings.size()>());
  // This also loads them, which their first launch would otherwise wait for.
  for (const Compiled& kernel : kernels) {
    SW_RETURN_IF_ERROR(
        ToStatus(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      kernel.shared_bytes),
                 "loading the attention kernels"));
  }
  cudaFuncAttributes built{};
  SW_RETURN_IF_ERROR(
      ToStatus(cudaFuncGetAttributes(&built, UploadKernel), "loading the attention kernels"));
  const bool can_start_early = built.ptxVersion >= 90;

  SW_ASSIGN_OR_RETURN(Allocation memory, MakeScratch(gpu));
  auto* const scratch = reinterpret_cast<Scratch*>(memory.data());
  auto launch = [gpu, kernels, can_start_early, owned = std::move(memory)](
                    const Upload& upload, size_t index, const Arguments& arguments, int blocks,
                    Stream& stream) {
    SW_RETURN_IF_ERROR(gpu.MakeCurrent());
    if (upload.bytes > 0) SW_RETURN_IF_ERROR(Start(upload, stream));
    cudaLaunchAttribute start_early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    start_early.val.programmaticStreamSerializationAllowed = 1;
    const Compiled& kernel = kernels[index];
    const cudaLaunchConfig_t config = {.gridDim = static_cast<unsigned>(blocks),
                                       .blockDim = static_cast<unsigned>(kernel.threads),
                                       .dynamicSmemBytes = static_cast<size_t>(kernel.shared_bytes),
                                       .stream = cuda::Native(stream),
                                       .attrs = &start_early,
                                       .numAttrs = can_start_early && upload.bytes > 0 ? 1U : 0U};
    void* parameters[] = {const_cast<Arguments*>(&arguments)};
    return ToStatus(
        cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel.function), parameters),
        "launching attention");
  };
  return Backend{.scratch = scratch, .launch = std::move(launch)};
}

}  // namespace sidewarp::kernels::mma
