// The buffers that HoldBuffer makes.
#ifndef SIDEWARP_SERVER_TRANSPORT_HELD_BUFFERS_H_
#define SIDEWARP_SERVER_TRANSPORT_HELD_BUFFERS_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/base/arena.h"
#include "server/base/buffer.h"
#include "server/engine/device_pool.h"

namespace sidewarp::server {

// A block of `arena` that reads as zeros until it is written.
absl::StatusOr<std::shared_ptr<Buffer>> MakeHostBuffer(Arena& arena, size_t size);

// A client's own memory on the GPU with this UUID. Slow.
absl::StatusOr<std::shared_ptr<Buffer>> ImportGpuBuffer(const DevicePool& pool,
                                                        std::string_view uuid,
                                                        std::string_view memory_handle,
                                                        std::string_view event_handle);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_HELD_BUFFERS_H_
