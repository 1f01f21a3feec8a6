// Streams and events on an AMD GPU.
#ifndef SIDEWARP_KERNELS_HIP_STREAMS_H_
#define SIDEWARP_KERNELS_HIP_STREAMS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/hip/gpu.h"
#include "kernels/stream.h"

namespace sidewarp::kernels::hip {

absl::StatusOr<std::unique_ptr<Stream>> MakeStream(const Gpu& gpu);
absl::StatusOr<std::unique_ptr<Event>> MakeEvent(const Gpu& gpu, Event::Kind kind);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_STREAMS_H_
