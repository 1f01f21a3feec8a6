// What --self-test does instead of serving.
#ifndef SIDEWARP_SERVER_SELF_TEST_H_
#define SIDEWARP_SERVER_SELF_TEST_H_

#include "server/engine/open_devices.h"

namespace sidewarp::server {

// Prints its findings on each device, and returns the exit code. Unlike in serving, "auto" passes
// over no GPU: one that does not open has failed.
int RunSelfTest(const DeviceOptions& options);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SELF_TEST_H_
