#include "client/cpp/remote/credentials.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/cpp/remote/connection.h"
#include "sidewarp/input_file.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

std::string FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// gRPC would only log what is wrong with a file, and leave every call waiting for it.
absl::Status CheckPemFile(std::string_view what, const std::string& path, std::string_view label) {
  constexpr size_t kMostBytes = size_t{16} << 20;
  if (path.empty()) return absl::OkStatus();
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  const absl::StatusOr<std::string> text =
      file.ok() ? file->ReadUpTo(0, kMostBytes) : file.status();
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot read the TLS %s: %s", what, text.status().message()));
  }
  if (absl::StrContains(*text, absl::StrFormat("%s-----", label))) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the TLS %s, %s, has no %s in PEM format", what, path, label));
}

}  // namespace

std::optional<Tls> Tls::FromEnvironment() {
  Tls tls = {.ca = sidewarp::FromEnvironment("SIDEWARP_CLIENT_TLS_CA"),
             .cert = sidewarp::FromEnvironment("SIDEWARP_CLIENT_TLS_CERT"),
             .key = sidewarp::FromEnvironment("SIDEWARP_CLIENT_TLS_KEY"),
             .server_name = sidewarp::FromEnvironment("SIDEWARP_CLIENT_TLS_SERVER_NAME")};
  if (tls == Tls()) return std::nullopt;
  return tls;
}

absl::Status internal::ResolveCredentials(ClientOptions& options) {
  constexpr size_t kMostTokenBytes = 2048;
  std::string token = options.token.value_or(FromEnvironment("SIDEWARP_TOKEN"));
  absl::StripAsciiWhitespace(&token);
  if (token.size() > kMostTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the token must be one word of at most %d printable ASCII characters", kMostTokenBytes));
  }
  options.token = token;

  if (!options.tls) options.tls = Tls::FromEnvironment();
  if (!options.tls) return absl::OkStatus();
  const Tls& tls = *options.tls;
  if (tls.cert.empty() != tls.key.empty()) {
    return absl::InvalidArgumentError(
        "only one of the TLS cert and key is given; give both or neither");
  }
  SW_RETURN_IF_ERROR(CheckPemFile("ca", tls.ca, "CERTIFICATE"));
  SW_RETURN_IF_ERROR(CheckPemFile("cert", tls.cert, "CERTIFICATE"));
  SW_RETURN_IF_ERROR(CheckPemFile("key", tls.key, "PRIVATE KEY"));
  return CheckTlsContents(tls);
}

}  // namespace sidewarp
