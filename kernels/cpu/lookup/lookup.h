// Embedding lookups on the CPU.
#ifndef SIDEWARP_KERNELS_CPU_LOOKUP_LOOKUP_H_
#define SIDEWARP_KERNELS_CPU_LOOKUP_LOOKUP_H_

#include <memory>

#include "kernels/cpu/thread_pool.h"
#include "kernels/lookup.h"

namespace sidewarp::kernels::cpu {

std::unique_ptr<LookupKernel> MakeLookup(ThreadPool& pool);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_LOOKUP_LOOKUP_H_
