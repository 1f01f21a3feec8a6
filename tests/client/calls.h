// Calls whose results are known, and the tests that every transport has to pass.
#ifndef SIDEWARP_TESTS_CLIENT_CALLS_H_
#define SIDEWARP_TESTS_CLIENT_CALLS_H_

#include <cstdint>
#include <ostream>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/client.h"
#include "tests/client/server_process.h"
#include "tests/support/status_matchers.h"

namespace sidewarp {

// Rows `a` and `b` of "narrow" in one bag, which gives {a + b, -a - b}.
LookupRequest PairLookup(int a, int b);
absl::Status CheckPair(const absl::StatusOr<LookupResult>& result, int a, int b);

// Attention that moves `mebibytes` MiB each way at little cost: every query has one key, so the
// output is v. `client` allocates the tensors, `out` too; without one they are on the heap.
AttentionRequest EchoAttention(int64_t mebibytes, uint64_t seed, const Client* client = nullptr);
absl::Status CheckEcho(const absl::StatusOr<AttentionResult>& result,
                       const AttentionRequest& request);

struct Way {
  std::string name;
  Client (*connect)(const ServerProcess& server);

  friend void PrintTo(const Way& way, std::ostream* out) { *out << way.name; }
};

// Each test program instantiates it for its transports.
class AnyTransportTest : public testing::TestWithParam<Way> {
 protected:
  ServerProcess server_;
  Client client_ = GetParam().connect(server_);
};

}  // namespace sidewarp

#endif  // SIDEWARP_TESTS_CLIENT_CALLS_H_
