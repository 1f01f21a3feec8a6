#include "kernels/cuda/cuda_device.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/hopper/attention.h"
#include "kernels/cuda/lookup/lookup.h"
#include "kernels/cuda/mma/backend.h"
#include "kernels/cuda/mma/kernels.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/update/update.h"
#include "kernels/fallback_kernel.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaEvent_t event) : event_(event) {}
  ~CudaEvent() override { cudaEventDestroy(event_); }

  static cudaEvent_t Native(const Event& event) {
    return static_cast<const CudaEvent&>(event).event_;
  }

  absl::StatusOr<bool> Reached() override {
    const cudaError_t state = cudaEventQuery(event_);
    if (state == cudaErrorNotReady) return false;
    SW_RETURN_IF_ERROR(ToStatus(state, "waiting for the GPU"));
    return true;
  }

  absl::StatusOr<std::chrono::nanoseconds> Since(const Event& earlier) const override {
    float millis = 0;
    SW_RETURN_IF_ERROR(
        ToStatus(cudaEventElapsedTime(&millis, Native(earlier), event_), "cudaEventElapsedTime"));
    return std::chrono::nanoseconds(static_cast<int64_t>(millis * 1e6));
  }

 private:
  cudaEvent_t event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(const Gpu& gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream) {}
  ~CudaStream() override { cudaStreamDestroy(stream_); }

  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_),
                    "cudaMemcpyAsync");
  }
  absl::Status CopyRows(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                        size_t row_bytes, size_t rows) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows,
                                      cudaMemcpyDefault, stream_),
                    "cudaMemcpy2DAsync");
  }
  absl::Status Record(Event& event) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(cudaEventRecord(CudaEvent::Native(event), stream_), "cudaEventRecord");
  }
  absl::Status Wait(const Event& event) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(cudaStreamWaitEvent(stream_, CudaEvent::Native(event)), "cudaStreamWaitEvent");
  }
  absl::Status Synchronize() override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(cudaStreamSynchronize(stream_), "waiting for the GPU");
  }
  void* native_handle() const override { return stream_; }

 private:
  const Gpu gpu_;
  cudaStream_t stream_;
};

template <class Handle>
absl::StatusOr<Handle> ParseHandle(std::string_view field, std::string_view bytes) {
  Handle handle{};
  if (bytes.size() != sizeof handle.reserved) {
    return absl::InvalidArgumentError(absl::StrCat(
        field, " has ", bytes.size(), " bytes; it must have ", sizeof handle.reserved));
  }
  bytes.copy(handle.reserved, bytes.size());
  return handle;
}

// A handle that does not open is the client's mistake.
absl::Status Opened(cudaError_t error, std::string_view field) {
  const absl::Status status = ToStatus(error, absl::StrCat(field, " could not be opened"));
  return status.ok() ? status : absl::InvalidArgumentError(status.message());
}

// Only the driver knows, and a client's word for it would not do.
absl::StatusOr<size_t> SizeOfAllocation(void* data) {
  SW_ASSIGN_OR_RETURN(const auto get_range,
                      FindDriverFunction<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange"));
  CUdeviceptr base = 0;
  size_t size = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(data);
  if (get_range(&base, &size, address) != CUDA_SUCCESS) {
    return absl::InternalError("the driver did not tell the size of imported memory");
  }
  return base + size - address;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const Gpu& gpu, DeviceInfo info, std::unique_ptr<AttentionKernel> attention,
             std::unique_ptr<PagedAttentionKernel> paged_attention,
             std::unique_ptr<LookupKernel> lookup, const wave::update::Backend& writes)
      : gpu_(gpu),
        info_(std::move(info)),
        attention_(std::move(attention)),
        paged_attention_(std::move(paged_attention)),
        lookup_(std::move(lookup)),
        update_(wave::update::MakeUpdate(writes)),
        rows_(wave::update::MakeRows(writes)) {}

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<Allocation> Allocate(size_t bytes) override { return gpu_.Allocate(bytes); }

  absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    const cudaError_t error =
        cudaHostRegister(data, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
    if (error == cudaErrorHostMemoryAlreadyRegistered) {  // Through another GPU, for all of them.
      cudaGetLastError();
      return Allocation(data, bytes, nullptr);
    }
    SW_RETURN_IF_ERROR(ToStatus(error, absl::StrCat("pinning ", bytes, " bytes of host memory")));
    return Allocation(data, bytes, [gpu = gpu_, data] {
      if (gpu.MakeCurrent().ok()) ToStatus(cudaHostUnregister(data), "unpinning").IgnoreError();
    });
  }

  absl::StatusOr<ImportedMemory> Import(std::string_view memory_handle,
                                        std::string_view event_handle) override {
    SW_ASSIGN_OR_RETURN(const auto memory_ipc,
                        ParseHandle<cudaIpcMemHandle_t>("memory_handle", memory_handle));
    SW_ASSIGN_OR_RETURN(const auto event_ipc,
                        ParseHandle<cudaIpcEventHandle_t>("event_handle", event_handle));
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    cudaEvent_t native_event = nullptr;
    SW_RETURN_IF_ERROR(Opened(cudaIpcOpenEventHandle(&native_event, event_ipc), "event_handle"));
    auto event = std::make_unique<CudaEvent>(native_event);
    void* data = nullptr;
    SW_RETURN_IF_ERROR(Opened(
        cudaIpcOpenMemHandle(&data, memory_ipc, cudaIpcMemLazyEnablePeerAccess), "memory_handle"));
    const absl::StatusOr<size_t> size = SizeOfAllocation(data);
    Allocation memory(data, size.value_or(0), [gpu = gpu_, data] {
      if (gpu.MakeCurrent().ok()) ToStatus(cudaIpcCloseMemHandle(data), "closing").IgnoreError();
    });
    SW_RETURN_IF_ERROR(size.status());
    return ImportedMemory{std::move(memory), std::move(event)};
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    cudaStream_t stream = nullptr;
    SW_RETURN_IF_ERROR(
        ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
    return std::make_unique<CudaStream>(gpu_, stream);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(Event::Kind kind) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    cudaEvent_t event = nullptr;
    const unsigned flags = kind == Event::Kind::kTimed ? cudaEventDefault : cudaEventDisableTiming;
    SW_RETURN_IF_ERROR(ToStatus(cudaEventCreateWithFlags(&event, flags), "creating an event"));
    return std::make_unique<CudaEvent>(event);
  }

  AttentionKernel& attention() override { return *attention_; }
  PagedAttentionKernel& paged_attention() override { return *paged_attention_; }
  LookupKernel& lookup() override { return *lookup_; }
  UpdateKernel& update() override { return *update_; }
  RowsKernel& rows() override { return *rows_; }

 private:
  const Gpu gpu_;
  const DeviceInfo info_;
  const std::unique_ptr<AttentionKernel> attention_;
  const std::unique_ptr<PagedAttentionKernel> paged_attention_;
  const std::unique_ptr<LookupKernel> lookup_;
  const std::unique_ptr<UpdateKernel> update_;
  const std::unique_ptr<RowsKernel> rows_;
};

}  // namespace

absl::StatusOr<int> CountDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return absl::NotFoundError(absl::StrCat("no NVIDIA driver for CUDA ", CUDART_VERSION / 1000,
                                            " or later is installed"));
  }
  SW_RETURN_IF_ERROR(ToStatus(error, "looking for NVIDIA GPUs"));
  return count;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, bool force_mma) {
  SW_ASSIGN_OR_RETURN(const int count, CountDevices());
  if (ordinal >= count) {
    return absl::NotFoundError(absl::StrCat("this machine shows ", count, " NVIDIA GPU(s)"));
  }
  cudaDeviceProp properties{};
  SW_RETURN_IF_ERROR(
      ToStatus(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties"));
  const std::string capability =
      absl::StrCat("compute capability ", properties.major, ".", properties.minor);
  if (properties.major < 8) {
    return absl::FailedPreconditionError(
        absl::StrCat(properties.name, " has ", capability, "; Sidewarp needs 8.0 or later"));
  }
  if (properties.canUseHostPointerForRegisteredMem == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat(properties.name, " cannot use pinned host memory at the host's addresses"));
  }
  const Gpu gpu = {.ordinal = ordinal,
                   .multiprocessors = properties.multiProcessorCount,
                   .l2_bytes = properties.l2CacheSize};
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());

  DeviceInfo info = {.model = properties.name,
                     .uuid = std::string(properties.uuid.bytes, sizeof properties.uuid.bytes),
                     .flops_per_second = 4.5e12 * gpu.multiprocessors,
                     .bytes_per_second = 2e10 * gpu.multiprocessors};
  SW_ASSIGN_OR_RETURN(mma::Backend plain, mma::MakeBackend(gpu));
  std::unique_ptr<AttentionKernel> attention = mma::MakeAttention(std::move(plain));
  SW_ASSIGN_OR_RETURN(mma::Backend paged, mma::MakeBackend(gpu));
  std::unique_ptr<PagedAttentionKernel> paged_attention = mma::MakePagedAttention(std::move(paged));
  if (properties.major == 9 && !force_mma) {
    info.backend = "hopper";
    info.reason = absl::StrCat(capability, " has wgmma and TMA");
    SW_ASSIGN_OR_RETURN(std::unique_ptr<AttentionKernel> hopper, MakeHopperAttention(gpu));
    attention =
        std::make_unique<FallbackKernel<AttentionProblem>>(std::move(hopper), std::move(attention));
    SW_ASSIGN_OR_RETURN(std::unique_ptr<PagedAttentionKernel> long_steps,
                        MakeHopperPagedAttention(gpu, *paged_attention));
    paged_attention = std::make_unique<FallbackKernel<PagedAttentionProblem>>(
        std::move(long_steps), std::move(paged_attention));
  } else {
    info.backend = "cuda";
    info.reason =
        force_mma ? "it was asked for" : absl::StrCat(capability, " has mma.sync and cp.async");
  }
  SW_ASSIGN_OR_RETURN(std::unique_ptr<LookupKernel> lookup, MakeLookup(gpu));
  SW_ASSIGN_OR_RETURN(const wave::update::Backend writes, MakeUpdateBackend(gpu));
  size_t total_bytes = 0;
  SW_RETURN_IF_ERROR(
      ToStatus(cudaMemGetInfo(&info.free_memory_bytes, &total_bytes), "cudaMemGetInfo"));
  return std::make_unique<CudaDevice>(gpu, std::move(info), std::move(attention),
                                      std::move(paged_attention), std::move(lookup), writes);
}

}  // namespace sidewarp::kernels::cuda
