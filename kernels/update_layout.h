// How every backend sees an update: as terms, each one gradient row that counts towards one table
// row. An id gives one term, or one for each sample if its feature is shared.
#ifndef SIDEWARP_KERNELS_UPDATE_LAYOUT_H_
#define SIDEWARP_KERNELS_UPDATE_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/lookup.h"

namespace sidewarp::kernels {

// Terms are numbered table by table, then by feature, sample and id. Those of skipped ids count.
struct UpdateLayout {
  // A distinct table.
  struct Table {
    size_t feature = 0;  // The first that names it.
    int64_t first_term = 0;
    int64_t term_count = 0;
  };

  struct Feature {
    size_t table = 0;
    int64_t first_bag = 0;
    int64_t first_id = 0;
    int64_t id_count = 0;
    int64_t first_term = 0;
    int64_t term_count = 0;
    // The gradient of its sample i, or without pooling that of its id i, starts at the element
    // first_grad + i * grad_stride.
    int64_t first_grad = 0;
    int64_t grad_stride = 0;
  };

  explicit UpdateLayout(const LookupProblem& lookup);

  std::vector<Table> tables;
  std::vector<Feature> features;
  int64_t term_count = 0;
  int64_t grad_count = 0;  // Elements.
};

// What all backends ask of an update. It makes terms, the gradients' elements and each table's rows
// countable in 32 bits.
absl::Status CheckUpdate(const LookupProblem& lookup);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_UPDATE_LAYOUT_H_
