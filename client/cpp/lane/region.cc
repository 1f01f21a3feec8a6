#include "client/cpp/lane/region.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "client/cpp/lane/poll_until.h"
#include "client/cpp/ops.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/lane.pb.h"

namespace sidewarp::internal {

absl::StatusOr<std::shared_ptr<Region>> Region::Open(const std::string& socket_path,
                                                     const std::string& token, size_t size,
                                                     uint64_t lane, Deadline deadline) {
  std::shared_ptr<Region> region(new Region());
  SW_ASSIGN_OR_RETURN(region->socket_, ConnectForPackets(socket_path));
  v1::LaneHello hello;
  hello.set_version(lane::kVersion);
  hello.set_size(size);
  hello.set_lane(lane);
  hello.set_token(token);
  SW_RETURN_IF_ERROR(SendPacket(region->socket(), hello.SerializeAsString()));
  pollfd answer = {.fd = region->socket(), .events = POLLIN};
  if (!PollUntil({&answer, 1}, deadline)) {
    return absl::DeadlineExceededError(absl::StrCat(socket_path, " did not answer in time"));
  }
  SW_ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(region->socket()));

  v1::LaneWelcome welcome;
  const bool parsed = welcome.ParseFromString(packet.bytes);
  if (parsed && welcome.has_error()) return StatusOf(welcome.error());
  struct stat file = {};
  if (!parsed || welcome.version() != lane::kVersion || fstat(packet.passed.get(), &file) != 0 ||
      welcome.size() > static_cast<uint64_t>(file.st_size) ||
      welcome.space_offset() > welcome.size() || welcome.size() - welcome.space_offset() < size ||
      welcome.space_offset() % kTensorAlignment != 0 ||
      (lane == 0 && welcome.space_offset() < sizeof(lane::Header))) {
    return absl::FailedPreconditionError(absl::StrCat(socket_path, " does not speak version ",
                                                      lane::kVersion, " of the lane protocol"));
  }
  // Populated, so that no call pays for page faults.
  void* base = mmap(nullptr, welcome.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                    packet.passed.get(), 0);
  if (base == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping the lane's memory");

  region->lane_ = lane == 0 ? welcome.buffer() : lane;
  region->buffer_ = welcome.buffer();
  region->base_ = static_cast<std::byte*>(base);
  region->size_ = welcome.size();
  region->space_offset_ = welcome.space_offset();
  const MutexLock lock(region->mutex_);
  region->free_ = FreeList(region->space_offset_ + (lane == 0 ? kMessageBytes : 0), region->size_);
  return region;
}

Region::~Region() {
  if (base_ != nullptr) munmap(base_, size_);
}

void Region::HangUp() const { shutdown(socket(), SHUT_RDWR); }

std::optional<Block> Block::TakeFrom(const std::shared_ptr<Region>& region, size_t size) {
  size = RoundUp(std::max<size_t>(size, 1), kTensorAlignment);
  const MutexLock lock(region->mutex_);
  const std::optional<size_t> offset = region->free_.Take(size);
  if (!offset) return std::nullopt;
  return Block(region, *offset, size);
}

Block::~Block() {
  if (region_ == nullptr) return;
  const MutexLock lock(region_->mutex_);
  region_->free_.Give(offset_, size_);
}

}  // namespace sidewarp::internal
