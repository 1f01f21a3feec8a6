// Splits bags into the parts that go to each shard.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_PARTS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_PARTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/cluster/bags.h"
#include "sidewarp/tensor.h"

namespace sidewarp::internal {

// One shard's bags. It has only the features with an id on that shard, and no padding.
struct Part {
  struct Piece {
    const Bags::Feature* feature = nullptr;
    int64_t first_bag = 0;
    int64_t column = 0;  // In the part's result.
    // The next column counts the keys that each bag has on this shard.
    bool counted = false;
  };

  Shape result_shape() const { return {positions.empty() ? batch : std::ssize(positions), width}; }

  // Fills in the bags of a LookupRequest or an UpdateRequest, which borrows from this.
  template <class Request>
  Request NewRequest(const ShardLayout& layout) const {
    Request request = {.model = layout.model,
                       .features = features,
                       .ids = Tensor::Borrow(ids),
                       .offsets = Tensor::Borrow(offsets),
                       .pooling = pooling,
                       .once = once};
    if (!weights.empty()) request.weights = Tensor::Borrow(weights);
    request.model_version = layout.versions[shard];
    return request;
  }

  int shard = 0;
  std::vector<Piece> pieces;
  int64_t batch = 1;
  int64_t width = 0;
  std::vector<int64_t> positions;  // Without pooling: where each id is among the caller's.

  std::vector<std::string> features;
  std::vector<Pooling> pooling;
  std::vector<int32_t> once;
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets = {0};
  std::vector<float> weights;
};

// No shard has all rows of such a feature's bags, so each gives a sum and the client divides.
inline bool IsSplitMean(const Bags::Feature& feature) {
  return !feature.table->shard && feature.pooling == Pooling::kMean;
}

// The parts that have ids, in the order of the shards. With `count_keys`, shards also count what a
// mean or a maximum over a split table with keys needs, as only they know which keys exist.
std::vector<Part> SplitBags(const Bags& bags, int shard_count, bool count_keys);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_PARTS_H_
