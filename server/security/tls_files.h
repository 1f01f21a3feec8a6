// The certificates and the key of --tls-cert, --tls-key and --tls-client-ca.
#ifndef SIDEWARP_SERVER_SECURITY_TLS_FILES_H_
#define SIDEWARP_SERVER_SECURITY_TLS_FILES_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/security/file_watcher.h"
#include "server/security/options.h"

namespace sidewarp::server {

struct TlsPem {
  std::string chain;
  std::string key;
  std::string client_ca;  // Empty unless clients must show a certificate.
};

// Calls `use` now, and whenever the files change, but only with ones that are whole and belong
// together. gRPC's own watcher would serve a broken pair, and fail every handshake.
absl::StatusOr<std::unique_ptr<FileWatcher>> WatchTlsFiles(
    const SecurityOptions& options, std::function<absl::Status(const TlsPem&)> use);

// Whether WatchTlsFiles would start, for an error before the slow parts of a start.
absl::Status CheckTlsFiles(const SecurityOptions& options);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_TLS_FILES_H_
