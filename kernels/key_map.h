// The host's copy of a keyed table's hash map.
#ifndef SIDEWARP_KERNELS_KEY_MAP_H_
#define SIDEWARP_KERNELS_KEY_MAP_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/table.h"

namespace sidewarp::kernels {

// A device has the same map once slots() has been copied to it, and keeps it if each slot that
// Insert fills is copied too.
class KeyMap {
 public:
  // With room for `capacity` keys, and a random seed.
  explicit KeyMap(int64_t capacity);

  // The size of slots(), in bytes.
  static constexpr size_t BytesFor(int64_t capacity) {
    return SlotsFor(capacity) * sizeof(KeySlot);
  }

  // Gives `row` to `key` unless it has one, and returns the slot and the row that it has now.
  // REQUIRES: the key is known, or size() < capacity().
  KeyPlace Insert(int64_t key, int64_t row);
  // kNoRow for an unknown key.
  int64_t Find(int64_t key) const { return FindKey(ViewAt(slots_.data()), key).row; }

  int64_t size() const { return size_; }
  int64_t capacity() const { return std::ssize(slots_) / 2; }
  std::span<const KeySlot> slots() const { return slots_; }
  // The view of a copy of slots().
  KeyMapView ViewAt(const KeySlot* copy) const { return {copy, slots_.size(), seed_}; }

 private:
  // At most half full, a search takes 1.5 probes for a known key and 2.5 for an unknown one.
  static constexpr size_t SlotsFor(int64_t capacity) { return 2 * capacity + 1; }

  std::vector<KeySlot> slots_;
  uint64_t seed_;
  int64_t size_ = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_KEY_MAP_H_
