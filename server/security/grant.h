// What a caller's token allows.
#ifndef SIDEWARP_SERVER_SECURITY_GRANT_H_
#define SIDEWARP_SERVER_SECURITY_GRANT_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace sidewarp::server {

// Each may do what those before it may.
enum class Role : uint8_t { kNone, kCompute, kAdmin };

// It follows the token file, so a stream or a lane keeps it and asks again for each call.
// Thread-safe.
class Grant {
 public:
  absl::Status Check(Role needed) const {
    const Role role = role_.load(std::memory_order_relaxed);
    if (role >= needed) return absl::OkStatus();
    if (role == Role::kNone) return absl::UnauthenticatedError("the token is not known");
    return absl::PermissionDeniedError("this needs an admin token, and the token may only compute");
  }

  void set_role(Role role) { role_ = role; }

 private:
  std::atomic<Role> role_ = Role::kNone;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_GRANT_H_
