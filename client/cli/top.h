// `sidewarp top`: what servers are doing, live.
#ifndef SIDEWARP_CLIENT_CLI_TOP_H_
#define SIDEWARP_CLIENT_CLI_TOP_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "client/cli/commands.h"

namespace sidewarp::cli {

struct TopFlags {
  double interval_seconds = 1;
  std::optional<int64_t> frames;
  bool plain = false;
};

absl::Status Top(const ServerFlags& server, const TopFlags& flags);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_TOP_H_
