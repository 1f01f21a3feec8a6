// The HoldBuffer, WriteBuffer and ReadBuffer RPCs.

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "server/base/errors.h"
#include "server/base/tensor.h"
#include "server/transport/grpc/reactors.h"
#include "server/transport/held_buffers.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

absl::StatusOr<std::shared_ptr<Buffer>> MakeBuffer(const RpcContext& context,
                                                   const v1::HoldBufferRequest& request) {
  if (!request.has_cuda_ipc()) {
    return MakeHostBuffer(context.services.pool.host_arena(), request.size());
  }
  if (!context.allow_cuda_ipc) {
    return absl::PermissionDeniedError("cuda_ipc needs a server started with --allow-cuda-ipc");
  }
  const v1::CudaIpcMemory& ipc = request.cuda_ipc();
  return ImportGpuBuffer(context.services.pool, ipc.device_uuid(), ipc.memory_handle(),
                         ipc.event_handle());
}

absl::StatusOr<BufferRange> FindHostRange(const RpcContext& context, uint64_t id, uint64_t offset,
                                          uint64_t size) {
  SW_ASSIGN_OR_RETURN(std::shared_ptr<Buffer> buffer, context.services.buffers.Find(id));
  if (!buffer->gpu().empty()) return Invalid("buffer ", id, " is the client's own GPU memory");
  return RangeOf(std::move(buffer), offset, size);
}

class Hold final : public grpc::ServerWriteReactor<v1::HoldBufferResponse>,
                   public OpenStreams::Stream {
 public:
  Hold(const RpcContext& context, const v1::HoldBufferRequest& request) : context_(context) {
    absl::StatusOr<std::shared_ptr<Buffer>> buffer = MakeBuffer(context, request);
    if (!buffer.ok()) {
      End(ToGrpc(buffer.status()));
      return;
    }
    response_.set_size((*buffer)->bytes().size());
    response_.set_buffer(listing_.emplace(context.services.buffers, *std::move(buffer)).id());
    StartWrite(&response_);
  }

  void Drain() override { End(StoppingStatus()); }
  void OnCancel() override { End(grpc::Status::CANCELLED); }
  void OnDone() override {
    listing_.reset();
    context_.open_streams.Remove(this);
  }

 private:
  void End(const grpc::Status& status) {
    if (!ended_.exchange(true)) Finish(status);
  }

  const RpcContext& context_;
  std::optional<BufferRegistry::Listing> listing_;
  v1::HoldBufferResponse response_;
  std::atomic<bool> ended_ = false;
};

class Writer final : public grpc::ServerReadReactor<v1::WriteBufferRequest> {
 public:
  explicit Writer(const RpcContext& context) : context_(context) { StartRead(&piece_); }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    const absl::StatusOr<BufferRange> range =
        FindHostRange(context_, piece_.buffer(), piece_.offset(), piece_.data().size());
    if (!range.ok()) return Finish(ToGrpc(range.status()));
    CopyBytes(piece_.data(), range->data());
    range->buffer->Wrote(range->offset, range->size);
    StartRead(&piece_);
  }

  void OnDone() override { delete this; }

 private:
  const RpcContext& context_;
  v1::WriteBufferRequest piece_;
};

class Reader final : public grpc::ServerWriteReactor<v1::ReadBufferResponse> {
 public:
  explicit Reader(absl::StatusOr<BufferRange> range) {
    if (!range.ok()) {
      Finish(ToGrpc(range.status()));
      return;
    }
    unsent_ = *std::move(range);
    unsent_.buffer->WillRead(unsent_.offset, unsent_.size);
    OnWriteDone(true);
  }

  void OnWriteDone(bool ok) override {
    constexpr size_t kPieceBytes = size_t{1} << 20;
    if (!ok) return Finish(grpc::Status::CANCELLED);
    if (unsent_.size == 0) return Finish(grpc::Status::OK);
    const size_t size = std::min(unsent_.size, kPieceBytes);
    const std::string_view bytes(reinterpret_cast<const char*>(unsent_.data()), size);
    piece_.set_data(absl::MakeCordFromExternal(bytes, [keep = unsent_.buffer] {}));
    unsent_.offset += size;
    unsent_.size -= size;
    StartWrite(&piece_);
  }

  void OnDone() override { delete this; }

 private:
  BufferRange unsent_;
  v1::ReadBufferResponse piece_;
};

}  // namespace

grpc::ServerWriteReactor<v1::HoldBufferResponse>* StartHoldBuffer(
    const RpcContext& context, const v1::HoldBufferRequest& request) {
  const auto hold = std::make_shared<Hold>(context, request);
  context.open_streams.Add(hold);
  return hold.get();
}

grpc::ServerReadReactor<v1::WriteBufferRequest>* StartWriteBuffer(const RpcContext& context) {
  return new Writer(context);
}

grpc::ServerWriteReactor<v1::ReadBufferResponse>* StartReadBuffer(
    const RpcContext& context, const v1::ReadBufferRequest& request) {
  return new Reader(FindHostRange(context, request.buffer(), request.offset(), request.size()));
}

}  // namespace sidewarp::server
