// Client::ShareGpuMemory: the caller's GPU memory as a buffer that the server holds.
#include <atomic>
#include <future>
#include <stop_token>

#include "absl/strings/str_format.h"
#include "client/cpp/remote/cuda_driver.h"
#include "client/cpp/remote/grpc_route.h"
#include "sidewarp/client.h"
#include "sidewarp/mutex.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/buffer.pb.h"

namespace sidewarp {
namespace internal {
namespace {

class SharedGpuMemory final : public GpuMemory {
 public:
  SharedGpuMemory(std::shared_ptr<GrpcRoute> route, std::unique_ptr<CudaExport> exported)
      : route_(std::move(route)), exported_(std::move(exported)) {}
  ~SharedGpuMemory() override { release_.request_stop(); }

  absl::StatusOr<Placement> Lend(std::span<const std::byte> bytes, void* stream,
                                 Deadline deadline) override {
    const MutexLock lock(mutex_);
    if (!buffer_.valid() || lost_->load()) Hold();
    if (deadline != kNever && buffer_.wait_until(deadline) == std::future_status::timeout) {
      return TimedOutError();
    }
    SW_ASSIGN_OR_RETURN(const uint64_t buffer, buffer_.get());
    SW_RETURN_IF_ERROR(exported_->Record(stream));
    return Placement{.buffer = buffer,
                     .offset = static_cast<uint64_t>(bytes.data() - exported_->allocation().data()),
                     .size = bytes.size()};
  }

 private:
  // Again after a refusal, or after the server has restarted.
  void Hold() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    v1::HoldBufferRequest request;
    v1::CudaIpcMemory& memory = *request.mutable_cuda_ipc();
    memory.set_device_uuid(exported_->handles().device_uuid);
    memory.set_memory_handle(exported_->handles().memory);
    memory.set_event_handle(exported_->handles().event);
    std::promise<absl::StatusOr<uint64_t>> granted;
    buffer_ = granted.get_future();
    lost_->store(false);
    HoldBuffer(
        route_->connection(), request, kNever, release_.get_token(),
        [granted = std::move(granted), lost = lost_](const absl::StatusOr<uint64_t>& id) mutable {
          lost->store(!id.ok());
          granted.set_value(id);
        },
        [lost = lost_] { lost->store(true); });
  }

  const std::shared_ptr<GrpcRoute> route_;
  const std::unique_ptr<CudaExport> exported_;
  const std::shared_ptr<std::atomic<bool>> lost_ = std::make_shared<std::atomic<bool>>();
  std::stop_source release_;
  Mutex mutex_;
  std::shared_future<absl::StatusOr<uint64_t>> buffer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> Client::ShareGpuMemory(void* device_pointer, DType dtype, Shape shape,
                                              const CallOptions& options) const {
  if (cluster_) {
    return absl::FailedPreconditionError(
        "GPU memory is shared with one server, on this host; use its own client");
  }
  SW_ASSIGN_OR_RETURN(const size_t size, internal::CheckedByteSize(dtype, shape));
  SW_ASSIGN_OR_RETURN(auto exported, internal::CudaExport::Of(device_pointer));
  const std::span<std::byte> rest = exported->allocation().subspan(
      static_cast<std::byte*>(device_pointer) - exported->allocation().data());
  if (size > rest.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shape is %s, which needs %d bytes; the allocation ends after %d",
                        ShapeText(shape), size, rest.size()));
  }
  auto memory = std::make_shared<internal::SharedGpuMemory>(grpc_, std::move(exported));
  SW_RETURN_IF_ERROR(
      memory->Lend(rest, options.cuda_stream, internal::DeadlineAfter(options.timeout)).status());
  return internal::Memory::MakeTensor(dtype, std::move(shape), rest.first(size), std::move(memory));
}

}  // namespace sidewarp
