// Joins attention over parts of the keys. The parts are on this side already, so no call is made.
#ifndef SIDEWARP_MERGE_H_
#define SIDEWARP_MERGE_H_

#include <span>

#include "absl/status/statusor.h"
#include "sidewarp/requests.h"

namespace sidewarp {

// Takes results of the same queries, each over its own keys and with its lse, and returns the
// result over all keys. They are of one shape and type, and in host memory. `layout` does not
// matter if they are packed. Where an lse is -inf, its part adds nothing. A sink belongs in only
// one of the parts. Sums are kept in float32.
absl::StatusOr<AttentionResult> Merge(std::span<const AttentionResult> parts,
                                      Layout layout = Layout::kBshd);

}  // namespace sidewarp

#endif  // SIDEWARP_MERGE_H_
