// The flags that bound sizes, counts and rates. Those for memory are in config.cc.
#ifndef SIDEWARP_SERVER_LIMIT_FLAGS_H_
#define SIDEWARP_SERVER_LIMIT_FLAGS_H_

#include "CLI/CLI.hpp"
#include "server/config.h"

namespace sidewarp::server {

void AddLimitFlags(CLI::App& app, Config& config);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_LIMIT_FLAGS_H_
