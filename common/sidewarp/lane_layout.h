// The shared memory of a lane, as docs/lane-protocol.md lays it out.
#ifndef SIDEWARP_LANE_LAYOUT_H_
#define SIDEWARP_LANE_LAYOUT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sidewarp::lane {

inline constexpr uint32_t kVersion = 1;
inline constexpr std::string_view kSocketSuffix = ".lane";
inline constexpr uint32_t kRingEntries = 256;
inline constexpr uint32_t kMinRoom = 1024;
inline constexpr uint32_t kMaxRoom = uint32_t{1} << 20;

struct Entry {
  uint64_t offset = 0;
  uint32_t size = 0;
  uint32_t room = 0;
};

// Atomic, so that each field is read once however the other process behaves. The ring's counter
// does the ordering.
class SharedEntry {
 public:
  Entry Load() const {
    return {.offset = offset_.load(std::memory_order_relaxed),
            .size = size_.load(std::memory_order_relaxed),
            .room = room_.load(std::memory_order_relaxed)};
  }
  void Store(const Entry& entry) {
    offset_.store(entry.offset, std::memory_order_relaxed);
    size_.store(entry.size, std::memory_order_relaxed);
    room_.store(entry.room, std::memory_order_relaxed);
  }

 private:
  std::atomic<uint64_t> offset_;
  std::atomic<uint32_t> size_;
  std::atomic<uint32_t> room_;
};

// Counters and flags are stored and loaded with the default, sequentially consistent order, which
// gives the full fences that sleeping needs.
struct Header {
  alignas(128) std::atomic<uint32_t> requests;
  alignas(128) std::atomic<uint32_t> completions;
  alignas(128) std::atomic<uint32_t> server_sleeps;
  alignas(128) std::atomic<uint32_t> client_sleeps;
  alignas(4096) SharedEntry request_ring[kRingEntries];
  SharedEntry completion_ring[kRingEntries];
};

static_assert(sizeof(SharedEntry) == 16);
static_assert(offsetof(Header, client_sleeps) == 384);
static_assert(offsetof(Header, request_ring) == 4096);
static_assert(offsetof(Header, completion_ring) == 8192);

}  // namespace sidewarp::lane

#endif  // SIDEWARP_LANE_LAYOUT_H_
