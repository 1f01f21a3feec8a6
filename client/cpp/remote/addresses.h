// The kinds of address.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_ADDRESSES_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_ADDRESSES_H_

#include <string>
#include <string_view>

namespace sidewarp::internal {

// One that gRPC resolves to any number of replicas.
inline bool IsBalancedName(std::string_view address) {
  return address.starts_with("dns:/") || address.starts_with("ipv4:") ||
         address.starts_with("ipv6:");
}

// The host of an address, or the first of a balanced name.
inline std::string HostOf(std::string_view address) {
  if (IsBalancedName(address)) {
    address.remove_prefix(address.starts_with("dns:") ? address.rfind('/') + 1
                                                      : address.find(':') + 1);
    address = address.substr(0, address.find(','));
  }
  if (address.starts_with('[')) return std::string(address.substr(1, address.find(']') - 1));
  return std::string(address.substr(0, address.rfind(':')));
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_ADDRESSES_H_
