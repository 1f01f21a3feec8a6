// Telling apart what servers answer, and saying what is wrong with a request.
#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_FAILURES_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_FAILURES_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace sidewarp::internal {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline std::string Quoted(std::string_view name) {
  return absl::StrCat("\"", absl::CHexEscape(name), "\"");
}

inline absl::Status InContext(std::string_view context, const absl::Status& status) {
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

inline absl::Status ModelMissingError() { return absl::NotFoundError("the model is not loaded"); }

// As opposed to a table of it.
inline bool IsModelMissing(const absl::Status& status) {
  return absl::IsNotFound(status) && absl::StrContains(status.message(), " is not loaded");
}

inline bool IsOnlyAShard(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) &&
         absl::StrContains(status.message(), "holds only a shard");
}

inline bool IsVersionGone(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) && absl::StrContains(status.message(), "version gone");
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_FAILURES_H_
