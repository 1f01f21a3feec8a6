// Which part of a model a server holds. proto/sidewarp/v1/embedding.proto explains each field.
#ifndef SIDEWARP_SHARD_H_
#define SIDEWARP_SHARD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sidewarp {

struct ShardedTable {
  std::string name;
  int64_t rows = 0;
  int64_t dim = 0;
  bool keyed = false;
  std::optional<int> shard;  // Unset if every shard holds a part.
};

struct Shard {
  uint64_t load = 0;
  int index = 0;
  int count = 0;
  std::vector<ShardedTable> tables;
};

}  // namespace sidewarp

#endif  // SIDEWARP_SHARD_H_
