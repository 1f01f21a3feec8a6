// Client::Connect, for one server or many.
#include "client/cpp/remote/connect.h"

#include <arpa/inet.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/cluster/cluster.h"
#include "client/cpp/remote/addresses.h"
#include "client/cpp/remote/credentials.h"
#include "client/cpp/remote/grpc_route.h"
#include "client/cpp/router.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp {
namespace {

using internal::IsBalancedName;

// A comma may also be part of a balanced name, or of a socket's path, which is refused whole.
std::vector<std::string> AddressesIn(const std::string& text) {
  if (text.starts_with("ipv4:") || text.starts_with("ipv6:")) return {text};
  std::vector<std::string> addresses = absl::StrSplit(text, ',');
  const auto has_colon = [](const std::string& piece) { return absl::StrContains(piece, ':'); };
  if (UnixPathOf(text) && (addresses.size() == 1 || !std::ranges::all_of(addresses, has_colon)))
    return {text};
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

bool HasOnlyIpv4Numbers(std::string_view hosts) {
  for (const std::string_view host : absl::StrSplit(hosts, ',', absl::SkipEmpty())) {
    in_addr unused{};
    if (inet_pton(AF_INET, internal::HostOf(host).c_str(), &unused) != 1) return false;
  }
  return true;
}

absl::Status CheckAddresses(const std::vector<std::string>& addresses) {
  if (addresses.empty()) return absl::InvalidArgumentError("the list of addresses is empty");
  for (const std::string& address : addresses) {
    std::string_view rule;
    std::string_view hosts = address;
    if (!absl::StrContains(address, ':') || address == "unix:") {
      rule = "it must be HOST:PORT or unix:PATH";
    } else if (UnixPathOf(address) && absl::StrContains(address, ',')) {
      rule = "a socket's path must have no comma, since gRPC would split it there";
    } else if (address.starts_with("http://") || address.starts_with("https://")) {
      rule = "it must be HOST:PORT, and not a URL";
    } else if (absl::ConsumePrefix(&hosts, "ipv4:") && !HasOnlyIpv4Numbers(hosts)) {
      rule = "ipv4: takes numbers, as in ipv4:10.0.0.1:7410; for a name, use dns:///NAME:PORT";
    } else if (std::ranges::count(addresses, address) > 1) {
      rule = "a list must not have it twice";
    } else if (addresses.size() > 1 && IsBalancedName(address)) {
      rule = "each address of a list must be that of one server";
    }
    if (rule.empty()) continue;
    return absl::InvalidArgumentError(absl::StrFormat("the address is '%s'; %s", address, rule));
  }
  return absl::OkStatus();
}

// gRPC tells these cases apart only in words.
std::string WhyNoAnswer(const std::string& address, const std::optional<Tls>& tls,
                        std::string_view cause) {
  const auto says = [&](std::string_view words) {
    return absl::StrContainsIgnoreCase(cause, words);
  };
  const bool over_tcp = !UnixPathOf(address);
  if (tls && !tls->key.empty() && says("create security handshaker")) {
    return absl::StrFormat("the TLS key, %s, does not go with the cert, %s", tls->key, tls->cert);
  }
  if (over_tcp && tls && (says("handshak") || says("verification"))) {
    return absl::StrFormat(
        "the TLS handshake with %s failed; the server must have --tls-cert, with a certificate "
        "that the client's ca has signed and that names its host or server_name (%s)",
        address, cause);
  }
  if (over_tcp && (says("closed") || says("reset") || says("broken pipe") || says("alert") ||
                   says("end of TCP stream"))) {
    return absl::StrFormat("the server at %s hung up; it may want %s (%s)", address,
                           tls ? "a client certificate that its --tls-client-ca has signed" : "TLS",
                           cause);
  }
  std::string remedy =
      absl::StrFormat("start sidewarp-server with --listen %s, or correct the address", address);
  if (IsBalancedName(address)) remedy = "start its replicas, or correct the name";
  if (says("errors resolving")) remedy = "it does not resolve, so check its host and its port";
  return absl::StrFormat("no server answers at %s; %s (%s)", address, remedy, cause);
}

// One that answers is enough, since the others may come.
absl::Status CheckSomeAnswer(const std::vector<Client>& clients, const ClientOptions& options) {
  std::vector<Future<PingResult>> pings;
  pings.reserve(clients.size());
  for (const Client& client : clients)
    pings.push_back(client.StartPing({}, {.timeout = options.connect_timeout}));
  std::vector<std::string> silences;
  for (size_t i = 0; i < clients.size(); ++i) {
    const absl::Status status = pings[i].Get().status();
    const std::string& address = clients[i].address();
    if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
      silences.push_back(WhyNoAnswer(address, options.tls, status.message()));
    } else if (!status.ok()) {
      return {status.code(), absl::StrFormat("%s: %s", address, status.message())};
    }
  }
  if (silences.size() < clients.size()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrJoin(silences, "\n"));
}

}  // namespace

Client internal::OpenClient(const std::string& address, const ClientOptions& options) {
  auto grpc = std::make_shared<GrpcRoute>(address, options);
  return {std::make_shared<Router>(address, options, grpc), grpc};
}

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  return Connect(AddressesIn(address), options);
}

absl::StatusOr<Client> Client::Connect(const std::vector<std::string>& addresses,
                                       const ClientOptions& given) {
  SW_RETURN_IF_ERROR(CheckAddresses(addresses));
  if (given.bulk_connections < 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("bulk_connections is %d; it must be at least 1", given.bulk_connections));
  }
  ClientOptions options = given;
  SW_RETURN_IF_ERROR(internal::ResolveCredentials(options));
  const bool balanced = IsBalancedName(addresses[0]);
  // Replicas share a certificate for the name, by whatever address they are reached.
  if (balanced && options.tls && options.tls->server_name.empty())
    options.tls->server_name = internal::HostOf(addresses[0]);

  std::vector<Client> clients;
  clients.reserve(addresses.size());
  for (const std::string& address : addresses)
    clients.push_back(internal::OpenClient(address, options));
  SW_RETURN_IF_ERROR(CheckSomeAnswer(clients, options));
  const std::string name = absl::StrJoin(addresses, ",");
  if (balanced) return Client(name, internal::NewBalancedName(clients[0], options));
  if (clients.size() == 1) return clients[0];
  return Client(name, internal::NewServerList(std::move(clients)));
}

}  // namespace sidewarp
