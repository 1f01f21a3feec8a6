#ifndef SIDEWARP_CLIENT_CPP_LANE_FREE_LIST_H_
#define SIDEWARP_CLIENT_CPP_LANE_FREE_LIST_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace sidewarp::internal {

// Hands out parts of a range of offsets, the lowest that fits first, so that the same few stay in
// the caches. Sizes are never 0. Not thread-safe.
class FreeList {
 public:
  FreeList(size_t begin, size_t end) : gaps_{{begin, end}} {}

  std::optional<size_t> Take(size_t size) {
    const auto gap = std::ranges::find_if(gaps_, [=](Gap g) { return g.end - g.begin >= size; });
    if (gap == gaps_.end()) return std::nullopt;
    const size_t offset = gap->begin;
    gap->begin += size;
    if (gap->begin == gap->end) gaps_.erase(gap);
    return offset;
  }

  void Give(size_t offset, size_t size) {
    auto gap = std::ranges::lower_bound(gaps_, offset, {}, &Gap::end);
    if (gap != gaps_.end() && gap->end == offset) {
      gap->end += size;
    } else {
      gap = gaps_.insert(gap, {offset, offset + size});
    }
    if (const auto next = gap + 1; next != gaps_.end() && next->begin == gap->end) {
      gap->end = next->end;
      gaps_.erase(next);
    }
  }

 private:
  struct Gap {
    size_t begin;
    size_t end;
  };
  std::vector<Gap> gaps_;  // In order, and never adjacent.
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_LANE_FREE_LIST_H_
