// The HoldBuffer, WriteBuffer and ReadBuffer RPCs.

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "server/base/errors.h"
#include "server/base/tensor.h"
#include "server/transport/grpc/parse_request.h"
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

absl::Status WritePiece(const RpcContext& context, grpc::ByteBuffer& bytes) {
  v1::WriteBufferRequest piece;
  SW_RETURN_IF_ERROR(ParseRequest(bytes, context.services.limits, piece));
  SW_ASSIGN_OR_RETURN(const BufferRange range,
                      FindHostRange(context, piece.buffer(), piece.offset(), piece.data().size()));
  CopyBytes(piece.data(), range.data());
  range.buffer->Wrote(range.offset, range.size);
  return absl::OkStatus();
}

class Hold final : public grpc::ServerWriteReactor<v1::HoldBufferResponse>,
                   public OpenStreams::Stream {
 public:
  Hold(const RpcContext& context, const v1::HoldBufferRequest& request, CountLimit::Place place)
      : context_(context), place_(std::move(place)) {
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
  const CountLimit::Place place_;
  std::optional<BufferRegistry::Listing> listing_;
  v1::HoldBufferResponse response_;
  std::atomic<bool> ended_ = false;
};

class Writer final : public grpc::ServerReadReactor<grpc::ByteBuffer> {
 public:
  Writer(const RpcContext& context, CountLimit::Place place)
      : context_(context), place_(std::move(place)) {
    StartRead(&bytes_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    const absl::Status written = WritePiece(context_, bytes_);
    if (!written.ok()) return Finish(ToGrpc(written));
    StartRead(&bytes_);
  }

  void OnDone() override { delete this; }

 private:
  const RpcContext& context_;
  const CountLimit::Place place_;
  grpc::ByteBuffer bytes_;
};

class Reader final : public grpc::ServerWriteReactor<v1::ReadBufferResponse> {
 public:
  Reader(absl::StatusOr<BufferRange> range, CountLimit::Place place) : place_(std::move(place)) {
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
  const CountLimit::Place place_;
  BufferRange unsent_;
  v1::ReadBufferResponse piece_;
};

}  // namespace

grpc::ServerWriteReactor<v1::HoldBufferResponse>* StartHoldBuffer(
    const RpcContext& context, const v1::HoldBufferRequest& request) {
  absl::StatusOr<CountLimit::Place> place = context.held_buffers.Take();
  if (!place.ok()) return Refuse<grpc::ServerWriteReactor<v1::HoldBufferResponse>>(place.status());
  const auto hold = std::make_shared<Hold>(context, request, *std::move(place));
  context.open_streams.Add(hold);
  return hold.get();
}

grpc::ServerReadReactor<grpc::ByteBuffer>* StartWriteBuffer(const RpcContext& context) {
  absl::StatusOr<CountLimit::Place> place = context.streams.Take();
  if (!place.ok()) return Refuse<grpc::ServerReadReactor<grpc::ByteBuffer>>(place.status());
  return new Writer(context, *std::move(place));
}

grpc::ServerWriteReactor<v1::ReadBufferResponse>* StartReadBuffer(
    const RpcContext& context, const v1::ReadBufferRequest& request) {
  absl::StatusOr<CountLimit::Place> place = context.streams.Take();
  if (!place.ok()) return Refuse<grpc::ServerWriteReactor<v1::ReadBufferResponse>>(place.status());
  return new Reader(FindHostRange(context, request.buffer(), request.offset(), request.size()),
                    *std::move(place));
}

}  // namespace sidewarp::server
