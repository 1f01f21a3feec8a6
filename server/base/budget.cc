#include "server/base/budget.h"

#include "server/base/errors.h"

namespace sidewarp::server {

absl::Status OutOfMemory(std::string_view memory, size_t wanted, size_t used, size_t limit) {
  const std::string need = absl::StrCat("this needs ", BytesText(wanted), " of ", memory);
  if (wanted > limit) {
    return absl::ResourceExhaustedError(absl::StrCat(need, ", which has only ", BytesText(limit),
                                                     " in all; waiting will not help"));
  }
  return absl::ResourceExhaustedError(absl::StrCat(need, ", and ", BytesText(used), " of its ",
                                                   BytesText(limit),
                                                   " are in use; try again when some is free"));
}

absl::StatusOr<Budget::Share> Budget::Take(size_t bytes) {
  size_t used = used_;
  do {
    if (bytes > limit_ - used) return OutOfMemory(name_, bytes, used, limit_);
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return Share(this, bytes);
}

}  // namespace sidewarp::server
