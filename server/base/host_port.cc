#include "server/base/host_port.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/base/errors.h"

namespace sidewarp::server {

absl::StatusOr<HostPort> HostPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  HostPort address = {.host = std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return Invalid("the address ", Quoted(text),
                   " must be host:port, such as 127.0.0.1:7410, with a port from 0 to 65535");
  }
  return address;
}

std::string HostPort::BareHost() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

bool HostPort::NamesOneHost() const { return host.find_first_not_of("0.:[]") != std::string::npos; }

std::string HostPort::ToString() const { return absl::StrCat(host, ":", port); }

absl::Status CannotListenError(std::string_view addresses) {
  return absl::UnavailableError(absl::StrCat(
      "cannot listen on ", addresses, ": the address is in use, or is not one of this machine's"));
}

}  // namespace sidewarp::server
