// How much arithmetic an attention problem needs.
#ifndef SIDEWARP_SERVER_ATTENTION_FLOPS_H_
#define SIDEWARP_SERVER_ATTENTION_FLOPS_H_

#include <cstdint>

#include "kernels/attention.h"

namespace sidewarp::server::attention {

// Those of the two matrix products, over the pairs of query and key that the window shows.
double CountFlops(const kernels::AttentionProblem& problem);
// The same for one sequence, of these lengths.
double CountFlops(const kernels::AttentionProblem& problem, int64_t queries, int64_t keys);

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_FLOPS_H_
