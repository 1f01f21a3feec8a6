// Runs a fuzz target on seeded random inputs, where there is no libFuzzer.

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace {

// The target aborts if one of its own checks fails, and the sanitizers watch the rest.
TEST(LaneFuzzTest, SurvivesSeededPatches) {
  std::mt19937 random(6);
  for (int trial = 0; trial < 20'000; ++trial) {
    std::vector<uint8_t> input(4 * (1 + random() % 3));
    // Mostly small numbers, which make short patches and plausible fields.
    for (uint8_t& byte : input) byte = random() % (random() % 3 == 0 ? 5 : 256);
    ASSERT_EQ(LLVMFuzzerTestOneInput(input.data(), input.size()), 0);
  }
}

}  // namespace
