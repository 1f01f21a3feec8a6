#include "client/cpp/cluster/parts.h"

#include <algorithm>

#include "client/cpp/cluster/placement.h"

namespace sidewarp::internal {
namespace {

// Returns its column.
int64_t AddFeature(const Bags& bags, const Bags::Feature& feature, Pooling pooling, Part& part) {
  if (feature.once) {
    part.once.push_back(static_cast<int32_t>(part.features.size()));
  } else {
    part.batch = bags.batch;
  }
  part.features.push_back(feature.table->name);
  part.pooling.push_back(pooling);
  const int64_t column = bags.pooled ? part.width : 0;
  part.width = column + (pooling == Pooling::kCount ? 1 : feature.width);
  return column;
}

// Repeats the bags of the last piece, to be counted.
void AddCount(const Bags& bags, Part& part) {
  Part::Piece& piece = part.pieces.back();
  piece.counted = true;
  AddFeature(bags, *piece.feature, Pooling::kCount, part);
  const int64_t first = part.offsets[piece.first_bag];
  const int64_t count = std::ssize(part.ids) - first;
  part.ids.resize(part.ids.size() + count);
  std::copy_n(part.ids.begin() + first, count, part.ids.begin() + first + count);
  if (!bags.weights.empty()) part.weights.resize(part.ids.size(), 1);
  for (int64_t bag = 1; bag <= piece.feature->bag_count; ++bag) {
    part.offsets.push_back(part.offsets[piece.first_bag + bag] + count);
  }
}

// Appends the feature's bags to the parts that get any of its ids, and returns those.
std::vector<Part*> DealIds(const Bags& bags, const Bags::Feature& feature,
                           std::vector<Part>& parts) {
  std::vector<Part*> reached;
  for (int64_t sample = 0; sample < feature.bag_count; ++sample) {
    const int64_t bag = feature.first_bag + sample;
    for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
      if (bags.passed_over[i]) continue;
      const Place place = PlaceOf(*feature.table, bags.ids[i], static_cast<int>(parts.size()));
      Part& part = parts[place.shard];
      if (part.pieces.empty() || part.pieces.back().feature != &feature) {
        const Pooling pooling = IsSplitMean(feature) ? Pooling::kSum : feature.pooling;
        part.pieces.push_back({.feature = &feature,
                               .first_bag = std::ssize(part.offsets) - 1,
                               .column = AddFeature(bags, feature, pooling, part)});
        part.offsets.resize(part.offsets.size() + sample, std::ssize(part.ids));  // Empty so far.
        reached.push_back(&part);
      }
      part.ids.push_back(place.id);
      if (!bags.weights.empty()) part.weights.push_back(bags.weights[i]);
      if (!bags.pooled) part.positions.push_back(i);
    }
    for (Part* part : reached) part->offsets.push_back(std::ssize(part->ids));
  }
  return reached;
}

}  // namespace

std::vector<Part> SplitBags(const Bags& bags, int shard_count, bool count_keys) {
  std::vector<Part> parts(shard_count);
  for (int shard = 0; shard < shard_count; ++shard) parts[shard].shard = shard;
  for (const Bags::Feature& feature : bags.features) {
    const bool counted = count_keys && feature.table->keyed && !feature.table->shard &&
                         (feature.pooling == Pooling::kMean || feature.pooling == Pooling::kMax);
    for (Part* part : DealIds(bags, feature, parts)) {
      if (counted) AddCount(bags, *part);
    }
  }
  std::erase_if(parts, [](const Part& part) { return part.pieces.empty(); });
  return parts;
}

}  // namespace sidewarp::internal
