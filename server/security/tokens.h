// The bearer tokens of --token-file.
#ifndef SIDEWARP_SERVER_SECURITY_TOKENS_H_
#define SIDEWARP_SERVER_SECURITY_TOKENS_H_

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/clock.h"
#include "server/security/file_watcher.h"
#include "server/security/grant.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// The token in the value of an authorization header. Empty if it is not "Bearer TOKEN".
std::string_view BearerToken(std::string_view authorization);

// No error or log line holds any part of a token. Thread-safe.
class Tokens {
 public:
  using Digest = std::array<unsigned char, 32>;

  static absl::StatusOr<std::unique_ptr<Tokens>> Open(const std::string& path,
                                                      Duration reload_interval);

  // Never null: an unknown token is granted nothing. The time that it takes does not depend on how
  // much of a token is right.
  std::shared_ptr<const Grant> Find(std::string_view token) const;
  // For a caller that asks once.
  absl::Status Check(std::string_view token, Role needed) const;

 private:
  struct Entry {
    Digest digest;
    std::shared_ptr<Grant> grant;
  };

  Tokens() = default;

  absl::Status Replace(std::string_view text);

  const std::shared_ptr<const Grant> nothing_ = std::make_shared<Grant>();
  mutable Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<FileWatcher> watcher_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_TOKENS_H_
