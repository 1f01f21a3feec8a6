#include "server/base/errors.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace sidewarp::server {

absl::Status InContext(std::string_view context, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(context, ": ", status.message()));
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxShown = 64;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxShown)),
                      text.size() > kMaxShown ? "...\"" : "\"");
}

std::string BytesText(size_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " bytes");
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (value < 1024) return absl::StrFormat("%.2f %s", value, unit);
  }
  return absl::StrFormat("%.2f TiB", value / 1024);
}

}  // namespace sidewarp::server
