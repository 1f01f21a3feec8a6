#include "server/base/host_port.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/base/errors.h"

namespace sidewarp::server {

absl::StatusOr<HostPort> HostPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  HostPort address = {.host = std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos || colon == 0 || absl::StrContains(text, '/') ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return Invalid("the address ", Quoted(text),
                   " must be host:port, such as 127.0.0.1:7410, with a port from 0 to 65535");
  }
  if (absl::StrContains(address.host, ':')) address.host = "[" + address.BareHost() + "]";
  return address;
}

std::string HostPort::BareHost() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

bool HostPort::NamesOneHost() const { return host.find_first_not_of("0.:[]") != std::string::npos; }

std::string HostPort::ToString() const { return absl::StrCat(host, ":", port); }

}  // namespace sidewarp::server
