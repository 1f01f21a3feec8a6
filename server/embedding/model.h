// A set of embedding tables on one device.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/allocation.h"
#include "kernels/lookup.h"
#include "server/base/budget.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server::embedding {

struct TableSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t dim = 0;
};

// It does not change once published. Lookups pin it by shared_ptr.
struct Model {
  std::string name;
  int64_t version = 0;
  const PoolMember* member = nullptr;
  std::vector<TableSpec> specs;
  absl::flat_hash_map<std::string, kernels::TableView> tables;
  Budget::Share share;
  kernels::Allocation memory;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_H_
