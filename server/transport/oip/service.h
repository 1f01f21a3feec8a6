// Serves the Open Inference Protocol, which Triton's clients speak.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_SERVICE_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_SERVICE_H_

#include <functional>

#include "server/transport/grpc/grpc_server.h"

namespace sidewarp::server::oip {

// What ServerLive and ServerReady answer. Called on gRPC's threads.
struct Probes {
  std::function<bool()> live;
  std::function<bool()> ready;
};

ServiceMaker InferenceService(Probes probes);

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_SERVICE_H_
