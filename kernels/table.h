// An embedding table, as a kernel sees it. The constexpr functions serve host and device alike.
#ifndef SIDEWARP_KERNELS_TABLE_H_
#define SIDEWARP_KERNELS_TABLE_H_

#include <cstddef>
#include <cstdint>

#include "sidewarp/row_format.h"

namespace sidewarp::kernels {

inline constexpr int64_t kNoRow = -1;

// Its row tells whether it is in use, so any int64 can be a key.
struct alignas(16) KeySlot {
  int64_t key = 0;
  int64_t row = kNoRow;
};

// An exact hash map from ids to rows, with linear probing. At least one slot is always empty, and
// keys never move or leave, so an insert writes one slot. key_map.h builds one.
struct KeyMapView {
  const KeySlot* slots = nullptr;
  uint64_t slot_count = 0;
  uint64_t seed = 0;  // Keeps anyone from choosing keys that collide.

  bool operator==(const KeyMapView&) const = default;
};

// Where the search for `key` starts.
constexpr uint64_t HomeSlot(const KeyMapView& map, int64_t key) {
  uint64_t bits = static_cast<uint64_t>(key) ^ map.seed;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;  // SplitMix64's finaliser.
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<uint64_t>(static_cast<__uint128_t>(bits) * map.slot_count >> 64);
}

struct KeyPlace {
  uint64_t slot;  // The key's own, or the empty one that it would get.
  int64_t row;    // kNoRow for an unknown key.
};

constexpr KeyPlace FindKey(const KeyMapView& map, int64_t key) {
  for (uint64_t at = HomeSlot(map, key);; at = at + 1 == map.slot_count ? 0 : at + 1) {
    const KeySlot slot = map.slots[at];
    if (slot.row == kNoRow || slot.key == key) return {at, slot.row};
  }
}

// What a cache knows of one row of its table. All zeros at first.
struct alignas(2) CacheEntry {
  uint8_t way;   // 1 + the place of the row's copy in its set, or 0 if it has none.
  uint8_t uses;  // Roughly how often it was looked up of late.
};

// Copies of a table's hot rows, in device memory. Row r belongs to set r % set_count, which has
// room for kWays copies. Only the lookup kernel's launches change which rows have one.
//
// The table itself is always up to date. So whoever changes a row, in a launch on the lookups'
// stream, writes the same bytes to CachedCopy, if there is one, and need do nothing else.
//
// A guest is a row that has a copy for one lookup only. Each run of bucket_rows rows shares
// kBucketGuests places, so the places are in the order of the rows.
struct RowCacheView {
  static constexpr int kWays = 32;
  static constexpr int kBucketGuests = 4;

  CacheEntry* entries = nullptr;  // [set_count, set_rows]
  std::byte* copies = nullptr;    // [set_count, kWays, the bytes of a row], and then the guests'.
  int64_t set_count = 0;
  int32_t set_rows = 0;
  int32_t bucket_rows = 0;
  uint64_t* guest_tags = nullptr;  // One for each place. Null if there are none.
  uint64_t first_tag = 1;          // Lower ones are of earlier lookups, and their places are free.
};

constexpr CacheEntry& EntryOf(const RowCacheView& cache, int64_t row) {
  return cache.entries[row % cache.set_count * cache.set_rows + row / cache.set_count];
}

// Where the copy of `row` is if its entry has this `way`, which is not 0.
constexpr std::byte* CopyIn(const RowCacheView& cache, int64_t row, int way, int64_t row_bytes) {
  return cache.copies + (row % cache.set_count * RowCacheView::kWays + way - 1) * row_bytes;
}

// Null if the row has no copy, or the view is empty.
constexpr std::byte* CachedCopy(const RowCacheView& cache, int64_t row, int64_t row_bytes) {
  const int way = cache.entries == nullptr ? 0 : EntryOf(cache, row).way;
  return way == 0 ? nullptr : CopyIn(cache, row, way, row_bytes);
}

struct GuestKey {
  int64_t first_place;  // Of its bucket.
  uint64_t tag;
};

constexpr GuestKey GuestKeyOf(const RowCacheView& cache, int64_t row) {
  return {row / cache.bucket_rows * RowCacheView::kBucketGuests,
          cache.first_tag + row % cache.bucket_rows};
}

constexpr std::byte* GuestCopy(const RowCacheView& cache, int64_t place, int64_t row_bytes) {
  return cache.copies + (cache.set_count * RowCacheView::kWays + place) * row_bytes;
}

// Null if the row is no guest.
constexpr const std::byte* FindGuest(const RowCacheView& cache, int64_t row, int64_t row_bytes) {
  if (cache.guest_tags == nullptr) return nullptr;
  const GuestKey key = GuestKeyOf(cache, row);
  for (int i = 0; i < RowCacheView::kBucketGuests; ++i) {
    const uint64_t tag = cache.guest_tags[key.first_place + i];
    if (tag == key.tag) return GuestCopy(cache, key.first_place + i, row_bytes);
    if (tag < cache.first_tag) break;
  }
  return nullptr;
}

class RowCache;

struct TableView {
  // Row r is at r * row_bytes(), and the first at a multiple of 256 bytes. They are in device
  // memory or, with in_host_memory, in registered host memory.
  const void* rows = nullptr;
  int64_t row_count = 0;  // May be 0. Of a keyed table, all the rows that it has room for.
  int32_t dim = 0;        // At least 1.
  RowFormat format = RowFormat::kFloat32;
  // With slots, which are in device memory, ids are keys. The rows that they name are trusted.
  KeyMapView keys;
  // For rows in host memory, or null. It is this table's alone. The CPU ignores it.
  RowCache* cache = nullptr;
  bool in_host_memory = false;  // Only speed depends on it.

  constexpr int64_t row_bytes() const { return RowBytes(format, dim); }
  constexpr bool keyed() const { return keys.slots != nullptr; }
  bool operator==(const TableView&) const = default;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_TABLE_H_
