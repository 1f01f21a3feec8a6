// Takes the memory of a model's tables, within the store's limits.
#ifndef SIDEWARP_SERVER_EMBEDDING_MODEL_MEMORY_H_
#define SIDEWARP_SERVER_EMBEDDING_MODEL_MEMORY_H_

#include "absl/status/status.h"
#include "server/embedding/model.h"
#include "server/embedding/model_store.h"
#include "server/embedding/staging.h"

namespace sidewarp::server::embedding {

// Gives every table its view, with an empty key map and cache, and moments if it has them.
// REQUIRES: the model has its device, and its tables their specs.
absl::Status AllocateTables(Model& model, ModelStore& store, Staging& staging);

// Lets the device read the rows that are in host memory. It is quicker once they have been written.
absl::Status PinHostRows(Model& model);

// Gives `table` moments of 0, unless it has some.
absl::Status EnsureMoments(Model& model, Table& table, ModelStore& store);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_MODEL_MEMORY_H_
