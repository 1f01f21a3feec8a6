// A sound request of every kind, for the fuzzer to start from.
#ifndef SIDEWARP_TESTS_FUZZ_REQUEST_SEEDS_H_
#define SIDEWARP_TESTS_FUZZ_REQUEST_SEEDS_H_

#include <array>
#include <string_view>
#include <vector>

#include "sidewarp/v1/call.pb.h"

namespace sidewarp::testing {

// In the seeds these stand for the ids of two caches, which are random.
inline constexpr std::array<std::string_view, 2> kCacheNames = {"cache0", "cache1"};

inline constexpr auto kSeedWords = std::to_array<std::string_view>(
    {"", "shop", "plain", "keyed", "packed", "plain\nkeyed\n", "gpu0", "cache0", "cache1",
     "a 16-byte token.", "\"\\\n\xc3\xa9"});

// The model and the caches that the calls name, and a step that gives the first cache 3 tokens.
const v1::PutTablesRequest& SeedModel();
const v1::CallRequest& SeedCache();
const v1::CallRequest& SeedPrompt();

const std::vector<v1::CallRequest>& SeedCalls();

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_FUZZ_REQUEST_SEEDS_H_
