#include "client/cpp/remote/held_buffer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "sidewarp/mutex.h"
#include "sidewarp/v1/buffer.pb.h"

namespace sidewarp::internal {
namespace {

// Small enough to stay in a core's cache on both sides.
constexpr size_t kPieceBytes = size_t{1} << 20;
// Less than this is not worth a connection of its own.
constexpr size_t kLeastShareBytes = size_t{1} << 20;

// Reports the first failure, or success, when the last reference to it has gone.
class Outcome {
 public:
  explicit Outcome(Transfer& transfer)
      : stop_(transfer.stop), on_done_(std::move(transfer.on_done)) {}
  Outcome(const Outcome&) = delete;
  Outcome& operator=(const Outcome&) = delete;
  // That may be deep inside gRPC, which is no place to start an RPC or to run a callback.
  ~Outcome() {
    RunSoon([on_done = std::move(on_done_), status = status_]() mutable { on_done(status); });
  }

  void Add(const absl::Status& status) {
    if (status.ok()) return;
    {
      const MutexLock lock(mutex_);
      status_.Update(status);
    }
    stop_.request_stop();
  }

 private:
  std::stop_source stop_;
  Connection::OnDone on_done_;
  Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

size_t ShareCount(size_t bytes, const Connections& connections) {
  return std::clamp<size_t>(bytes / kLeastShareBytes, 1, connections.size());
}

using Pieces = std::vector<std::unique_ptr<v1::WriteBufferRequest>>;

void WriteShare(const Connection& connection, const RpcSpec& spec, Pieces pieces,
                const std::shared_ptr<Outcome>& outcome) {
  std::shared_ptr<RpcWriter> writer = connection.Stream<v1::WriteBufferResponse>(
      spec, [](const v1::WriteBufferResponse&) {},
      [outcome](const absl::Status& status) { outcome->Add(status); });
  // gRPC copies to the socket on the thread that writes, so each share needs its own.
  RunSoon([writer = std::move(writer), pieces = std::move(pieces)]() mutable {
    for (auto& piece : pieces) writer->Write(std::move(piece));
    writer->Close();
  });
}

void ReadRange(const Connection& connection, const RpcSpec& spec, const Placement& range,
               std::span<std::byte> into, const std::shared_ptr<Outcome>& outcome) {
  const auto rest = std::make_shared<std::span<std::byte>>(into);
  const auto on_piece = [rest, outcome](const v1::ReadBufferResponse& piece) {
    if (piece.data().size() > rest->size()) {
      return outcome->Add(absl::InternalError("the server sent more of a buffer than was asked"));
    }
    for (const std::string_view chunk : piece.data().Chunks()) {
      *rest = rest->subspan(chunk.copy(reinterpret_cast<char*>(rest->data()), chunk.size()));
    }
  };
  const std::shared_ptr<RpcWriter> writer = connection.Stream<v1::ReadBufferResponse>(
      spec, on_piece, [rest, outcome](const absl::Status& status) {
        outcome->Add(status);
        if (!rest->empty()) outcome->Add(absl::InternalError("the server cut a buffer short"));
      });
  auto request = std::make_unique<v1::ReadBufferRequest>();
  request->set_buffer(range.buffer);
  request->set_offset(range.offset);
  request->set_size(range.size);
  writer->Write(std::move(request));
  writer->Close();
}

}  // namespace

void HoldBuffer(const Connection& connection, const v1::HoldBufferRequest& request,
                Deadline deadline, const std::stop_token& release,
                absl::AnyInvocable<void(absl::StatusOr<uint64_t>)> on_granted,
                absl::AnyInvocable<void()> on_lost) {
  const auto pending = std::make_shared<decltype(on_granted)>(std::move(on_granted));
  const std::shared_ptr<RpcWriter> writer = connection.Stream<v1::HoldBufferResponse>(
      {.method = "HoldBuffer", .deadline = deadline, .stop = release},
      [pending](const v1::HoldBufferResponse& granted) {
        if (*pending) std::exchange(*pending, nullptr)(granted.buffer());
      },
      [pending, on_lost = std::move(on_lost)](absl::Status status) mutable {
        status.Update(absl::UnavailableError("the server granted no buffer"));
        if (*pending) {
          (*pending)(status);
        } else if (on_lost) {
          on_lost();
        }
      });
  writer->Write(std::make_unique<v1::HoldBufferRequest>(request));
  writer->Close();
}

void Upload(Transfer transfer) {
  const auto outcome = std::make_shared<Outcome>(transfer);
  size_t total = 0;
  for (const Operand* input : transfer.operands) total += input->size;
  std::vector<Pieces> shares(ShareCount(total, transfer.connections));
  size_t pieces = 0;
  for (const Operand* input : transfer.operands) {
    // gRPC reads the caller's memory until it drops the last piece. Borrowed memory cannot be kept
    // alive, so its pieces hold back the outcome instead.
    std::shared_ptr<void> keeper = Memory::Of(*input->tensor);
    if (keeper == nullptr) keeper = outcome;
    const std::string_view bytes(input->tensor->values<char>().data(), input->size);
    for (size_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
      auto piece = std::make_unique<v1::WriteBufferRequest>();
      piece->set_buffer(input->placement->buffer);
      piece->set_offset(input->placement->offset + offset);
      piece->set_data(absl::MakeCordFromExternal(bytes.substr(offset, kPieceBytes), [keeper] {}));
      shares[pieces++ % shares.size()].push_back(std::move(piece));
    }
  }
  const RpcSpec spec = {
      .method = "WriteBuffer", .deadline = transfer.deadline, .stop = transfer.stop.get_token()};
  for (size_t i = 0; i < shares.size(); ++i) {
    WriteShare(*transfer.connections[i], spec, std::move(shares[i]), outcome);
  }
}

void Download(Transfer transfer) {
  const auto outcome = std::make_shared<Outcome>(transfer);
  const RpcSpec spec = {
      .method = "ReadBuffer", .deadline = transfer.deadline, .stop = transfer.stop.get_token()};
  size_t ranges = 0;
  for (const Operand* output : transfer.operands) {
    const std::span<std::byte> all = output->destination;
    const size_t shares = ShareCount(all.size(), transfer.connections);
    const size_t share = RoundUp((all.size() + shares - 1) / shares, kTensorAlignment);
    for (size_t offset = 0; offset < all.size(); offset += share) {
      const std::span<std::byte> part = all.subspan(offset, std::min(share, all.size() - offset));
      ReadRange(*transfer.connections[ranges++ % transfer.connections.size()], spec,
                {output->placement->buffer, output->placement->offset + offset, part.size()}, part,
                outcome);
    }
  }
}

}  // namespace sidewarp::internal
