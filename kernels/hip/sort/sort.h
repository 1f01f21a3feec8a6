// A stable radix sort of 32-bit pairs, which `update` needs and AMD's runtime does not bring.
#ifndef SIDEWARP_KERNELS_HIP_SORT_SORT_H_
#define SIDEWARP_KERNELS_HIP_SORT_SORT_H_

#include <cstddef>

#include "absl/status/status.h"
#include "kernels/hip/code_objects.h"
#include "kernels/hip/launcher.h"
#include "kernels/wave/update/planner.h"

namespace sidewarp::kernels::hip {

extern const CodeObjects sort_code;

size_t SortScratchBytes(int count);

// `launcher` has the kernels of sort_code. REQUIRES: job.count > 0.
absl::Status SortPairs(Launcher& launcher, const wave::update::SortJob& job, Stream& stream);

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_SORT_SORT_H_
