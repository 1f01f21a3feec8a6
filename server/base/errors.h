// Helpers for errors that name the field, the value and the rule.
#ifndef SIDEWARP_SERVER_BASE_ERRORS_H_
#define SIDEWARP_SERVER_BASE_ERRORS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace sidewarp::server {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <class... Parts>
absl::Status OutOfRange(const Parts&... parts) {
  return absl::OutOfRangeError(absl::StrCat(parts...));
}

// INVALID_ARGUMENT unless `value` is from `least` to `most`.
inline absl::Status CheckRange(std::string_view field, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " is ", value, "; it must be from ", least, " to ", most);
}

// `status` with "context: " before its message.
absl::Status InContext(std::string_view context, const absl::Status& status);

// A client's text in quotes, escaped and cut short, so that it is safe in logs and errors.
std::string Quoted(std::string_view text);

// The first few names of `things`, for an error that says what there is to choose from.
template <class Range, class NameOf>
std::string SomeNames(const Range& things, NameOf name_of) {
  constexpr size_t kMaxShown = 8;
  std::string text;
  size_t shown = 0;
  for (const auto& thing : things) {
    if (shown == kMaxShown) return absl::StrCat(text, " and ", things.size() - shown, " more");
    absl::StrAppend(&text, shown++ == 0 ? "" : ", ", Quoted(std::invoke(name_of, thing)));
  }
  return shown == 0 ? "none" : text;
}

// As in "512 bytes" or "1.50 GiB".
std::string BytesText(size_t bytes);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_ERRORS_H_
