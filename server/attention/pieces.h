// Cuts an attention problem into pieces that are solved with the bits of the whole.
#ifndef SIDEWARP_SERVER_ATTENTION_PIECES_H_
#define SIDEWARP_SERVER_ATTENTION_PIECES_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/attention.h"

namespace sidewarp::server::attention {

// A piece is one KV head of one sequence, or of all sequences if they are packed.
int64_t CountPiecesOf(const kernels::AttentionProblem& problem);

// The problems that solve pieces `begin` to below `end`.
absl::InlinedVector<kernels::AttentionProblem, 3> CutPieces(
    const kernels::AttentionProblem& problem, int64_t begin, int64_t end);

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_PIECES_H_
