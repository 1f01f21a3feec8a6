// The flags of docs/security.md.
#ifndef SIDEWARP_SERVER_SECURITY_FLAGS_H_
#define SIDEWARP_SERVER_SECURITY_FLAGS_H_

#include "CLI/CLI.hpp"
#include "server/security/options.h"

namespace sidewarp::server {

void AddSecurityFlags(CLI::App& app, SecurityOptions& options);

// Throws CLI::RequiresError. CLI11's own check would come before the environment is read.
void CheckSecurityFlags(const CLI::App& app, const SecurityOptions& options);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_FLAGS_H_
