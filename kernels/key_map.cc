#include "kernels/key_map.h"

#include <random>

#include "absl/log/check.h"

namespace sidewarp::kernels {

KeyMap::KeyMap(int64_t capacity) : slots_(SlotsFor(capacity)) {
  std::random_device entropy;
  seed_ = std::uniform_int_distribution<uint64_t>()(entropy);
}

KeyPlace KeyMap::Insert(int64_t key, int64_t row) {
  const KeyPlace place = FindKey(ViewAt(slots_.data()), key);
  if (place.row != kNoRow) return place;
  CHECK_LT(size_, capacity());
  slots_[place.slot] = {key, row};
  ++size_;
  return {place.slot, row};
}

}  // namespace sidewarp::kernels
