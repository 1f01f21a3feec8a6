// One file of shared memory that the server has handed over, and the parts of it that are in use.
#ifndef SIDEWARP_CLIENT_CPP_LANE_REGION_H_
#define SIDEWARP_CLIENT_CPP_LANE_REGION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "client/cpp/lane/free_list.h"
#include "client/cpp/tensor_memory.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/mutex.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::internal {

class Region {
 public:
  // The start of the space of a lane's first region is set aside for messages, so that tensors
  // cannot crowd them out.
  static constexpr size_t kMessageBytes = lane::kMaxRoom;

  // Asks for `size` bytes of space: for a new lane if `lane` is 0, and else for the lane of that
  // id.
  static absl::StatusOr<std::shared_ptr<Region>> Open(const std::string& socket_path,
                                                      const std::string& token, size_t size,
                                                      uint64_t lane, Deadline deadline);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  int socket() const { return socket_.get(); }
  uint64_t lane() const { return lane_; }
  std::byte* base() const { return base_; }
  size_t size() const { return size_; }
  size_t space_offset() const { return space_offset_; }

  Placement PlacementOf(const std::byte* data, size_t size) const {
    return {.buffer = buffer_ == lane_ ? 0 : buffer_,
            .offset = static_cast<uint64_t>(data - base_),
            .size = size};
  }

  // Gives the memory back to the server. It stays mapped here for the tensors that are in it.
  void HangUp() const;

 private:
  friend class Block;
  Region() = default;

  FileDescriptor socket_;
  uint64_t lane_ = 0;
  uint64_t buffer_ = 0;
  std::byte* base_ = nullptr;
  size_t size_ = 0;
  size_t space_offset_ = 0;

  Mutex mutex_;
  FreeList free_ ABSL_GUARDED_BY(mutex_){0, 0};
};

// Owns a part of a region's tensor space, and keeps the region mapped.
class Block {
 public:
  // Nothing if the region has no such room.
  static std::optional<Block> TakeFrom(const std::shared_ptr<Region>& region, size_t size);
  Block(Block&& other) noexcept = default;
  Block& operator=(Block&& other) = delete;
  ~Block();

  const Region& region() const { return *region_; }
  std::byte* data() const { return region_->base() + offset_; }

 private:
  Block(std::shared_ptr<Region> region, size_t offset, size_t size)
      : region_(std::move(region)), offset_(offset), size_(size) {}

  std::shared_ptr<Region> region_;
  size_t offset_;
  size_t size_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_REGION_H_
