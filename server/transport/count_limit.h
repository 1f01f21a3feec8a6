// A limit on how many of something are open at once.
#ifndef SIDEWARP_SERVER_TRANSPORT_COUNT_LIMIT_H_
#define SIDEWARP_SERVER_TRANSPORT_COUNT_LIMIT_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "server/base/budget.h"

namespace sidewarp::server {

// Thread-safe. It must outlive its places.
class CountLimit {
 public:
  // Given back when dropped.
  using Place = Budget::Share;

  CountLimit(size_t most, std::string_view things, std::string_view flag)
      : places_("", most),
        full_(absl::ResourceExhaustedError(absl::StrCat("the server has ", most, " ", things,
                                                        " open, which is the most (", flag,
                                                        "); try again when one is closed"))) {}

  absl::StatusOr<Place> Take() {
    absl::StatusOr<Place> place = places_.Take(1);
    if (!place.ok()) return full_;
    return place;
  }

 private:
  Budget places_;
  const absl::Status full_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_COUNT_LIMIT_H_
