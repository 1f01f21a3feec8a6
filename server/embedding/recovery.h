// Brings back the models of the data folder, at start.
#ifndef SIDEWARP_SERVER_EMBEDDING_RECOVERY_H_
#define SIDEWARP_SERVER_EMBEDDING_RECOVERY_H_

#include "absl/status/status.h"
#include "server/embedding/model_store.h"

namespace sidewarp::server::embedding {

// A damaged version is logged and kept as a Model with a failure, so that the others can serve, and
// so is a previous version that does not fit. It is an error if one that was serving does not fit.
// REQUIRES: `store` has a folder, and no models yet.
absl::Status RecoverModels(ModelStore& store);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_RECOVERY_H_
