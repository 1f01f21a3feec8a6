// The bags of a lookup or an update of a sharded model, checked as one server would check them.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_BAGS_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_BAGS_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cluster/layout.h"
#include "sidewarp/requests.h"

namespace sidewarp::internal {

// It refers to the layout, and to the request's weights.
struct Bags {
  struct Feature {
    const ShardedTable* table = nullptr;
    Pooling pooling = Pooling::kSum;
    bool once = false;
    int64_t first_bag = 0;
    int64_t bag_count = 0;
    // Its columns in the result.
    int64_t column = 0;
    int64_t width = 0;
  };

  Shape result_shape() const { return {pooled ? batch : std::ssize(ids), width}; }

  std::vector<Feature> features;
  int64_t batch = 0;
  int64_t width = 0;
  bool pooled = true;
  std::vector<int64_t> offsets;
  std::vector<int64_t> ids;
  std::span<const float> weights;  // Empty if there are none.
  // For each id. Padding and ids outside their table are passed over.
  std::vector<bool> passed_over;
  int64_t skipped_ids = 0;
};

absl::StatusOr<Bags> ReadBags(const ShardLayout& layout, const LookupRequest& request);

// That the client can read `tensor`, and that it has one of `types`.
absl::Status CheckReadable(std::string_view field, const Tensor& tensor,
                           std::initializer_list<DType> types);
// One axis of int32 or int64.
absl::StatusOr<std::vector<int64_t>> ReadIntegers(std::string_view field, const Tensor& tensor);

// For the nine fields that a LookupRequest and an UpdateRequest share.
template <class From, class To>
void CopyBags(const From& from, To& to) {
  to.features = from.features;
  to.ids = from.ids;
  to.lengths = from.lengths;
  to.offsets = from.offsets;
  to.weights = from.weights;
  to.pooling = from.pooling;
  to.padding_id = from.padding_id;
  to.on_bad_id = from.on_bad_id;
  to.once = from.once;
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_BAGS_H_
