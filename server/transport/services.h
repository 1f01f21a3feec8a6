// What every transport serves.
#ifndef SIDEWARP_SERVER_TRANSPORT_SERVICES_H_
#define SIDEWARP_SERVER_TRANSPORT_SERVICES_H_

#include "server/embedding/kept_ids.h"
#include "server/embedding/model_store.h"
#include "server/embedding/write_queue.h"
#include "server/engine/device_pool.h"
#include "server/kv/cache_store.h"
#include "server/metrics/metrics.h"
#include "server/transport/buffer_registry.h"
#include "server/transport/limits.h"
#include "server/transport/rate_limit.h"

namespace sidewarp::server {

class Tokens;

// All are thread-safe, and outlive the transports.
struct Services {
  const DevicePool& pool;
  embedding::ModelStore& models;
  embedding::WriteQueue& writes;
  embedding::KeptIds& kept_ids;
  kv::CacheStore& caches;
  BufferRegistry& buffers;
  Metrics& metrics;
  const Tokens* tokens = nullptr;  // Null if calls need none.
  Limits limits = {};
  RateLimit* rate = nullptr;  // Null for no limit.
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_SERVICES_H_
