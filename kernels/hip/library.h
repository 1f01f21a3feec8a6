// AMD's HIP runtime, loaded when it is first needed, so that the server starts without it.
#ifndef SIDEWARP_KERNELS_HIP_LIBRARY_H_
#define SIDEWARP_KERNELS_HIP_LIBRARY_H_

#include <string_view>

#include "absl/status/status.h"
#include "kernels/hip/abi.h"

namespace sidewarp::kernels::hip {

// Loads $SIDEWARP_HIP_LIBRARY, or else libamdhip64 of ROCm 7 or 6. Every call gives the answer of
// the first.
absl::Status LoadLibrary();

// REQUIRES: LoadLibrary succeeds.
const abi::Functions& Api();

// RESOURCE_EXHAUSTED if memory ran out, otherwise INTERNAL. `what` names the failed step.
absl::Status ToStatus(abi::Error error, std::string_view what);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_LIBRARY_H_
