// The source of the GPUs' update kernels, run on the host.
#ifndef SIDEWARP_TESTS_KERNELS_UPDATE_EMULATED_BACKEND_H_
#define SIDEWARP_TESTS_KERNELS_UPDATE_EMULATED_BACKEND_H_

#include "kernels/wave/update/planner.h"

namespace sidewarp::testing {

kernels::wave::update::Backend EmulatedUpdateBackend();

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_UPDATE_EMULATED_BACKEND_H_
