// The commands that manage models.
#ifndef SIDEWARP_CLIENT_CLI_MODEL_COMMANDS_H_
#define SIDEWARP_CLIENT_CLI_MODEL_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/commands.h"

namespace sidewarp::cli {

struct LoadFlags {
  std::vector<std::string> files;
  LoadOptions options;
  std::optional<RowFormat> store_as;
  int64_t spare_keys = 0;
  std::vector<std::string> host_tables;
  std::optional<double> cache_share;
};

absl::Status Load(const ServerFlags& server, const std::string& model, const LoadFlags& flags);
absl::Status List(const ServerFlags& server);
absl::Status Describe(const ServerFlags& server, const std::string& model);
absl::Status RollBack(const ServerFlags& server, const std::string& model, int64_t version);
absl::Status Export(const ServerFlags& server, const std::string& model, const std::string& path,
                    const std::vector<std::string>& tables);
absl::Status Unload(const ServerFlags& server, const std::string& model);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_MODEL_COMMANDS_H_
