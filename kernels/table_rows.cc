#include "kernels/table_rows.h"

#include "absl/container/flat_hash_set.h"

namespace sidewarp::kernels {

void DropRepeatedIds(std::span<const int64_t> ids, std::span<int64_t> rows) {
  absl::flat_hash_set<int64_t> later;
  later.reserve(ids.size());
  for (size_t i = ids.size(); i-- > 0;) {
    if (!later.insert(ids[i]).second) rows[i] = kNoRow;
  }
}

}  // namespace sidewarp::kernels
