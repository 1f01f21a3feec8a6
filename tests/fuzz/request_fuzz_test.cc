// Runs request_fuzzer.h on seeded inputs, where there is no libFuzzer. It aborts if one of its own
// checks fails, and the sanitizers watch the rest.

#include <random>
#include <string>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "tests/fuzz/request_fuzzer.h"

namespace sidewarp::testing {
namespace {

// --gtest_repeat=N --gtest_shuffle gives other inputs each time. Without them the seed is fixed.
unsigned TestSeed() {
  return GTEST_FLAG_GET(shuffle) ? ::testing::UnitTest::GetInstance()->random_seed() : 0;
}

TEST(RequestFuzzTest, SurvivesChangesToTheStructure) {
  constexpr int kWalks = 80, kSteps = 6;
  std::mt19937 random(TestSeed());
  for (const std::string& seed : SeedInputs()) {
    ASSERT_EQ(RunInput(seed), absl::StatusCode::kOk) << absl::CHexEscape(seed);
    int served = 0;
    for (int walk = 0; walk < kWalks; ++walk) {
      std::string input = seed;
      for (int step = 0; step < kSteps; ++step) {
        const std::string changed = MutateInput(input, random());
        const bool ok = RunInput(changed) == absl::StatusCode::kOk;
        served += ok && changed != seed ? 1 : 0;
        // Mostly on from what is served, or few inputs would reach a kernel.
        if (ok || random() % 4 == 0) input = changed;
      }
    }
    EXPECT_GT(served, kWalks * kSteps / 50) << absl::CHexEscape(seed);
  }
}

TEST(RequestFuzzTest, SurvivesChangesToTheBytes) {
  std::mt19937 random(TestSeed());
  for (const std::string& seed : SeedInputs()) {
    for (int trial = 0; trial < 100; ++trial) {
      std::string input = seed;
      input[random() % input.size()] = static_cast<char>(random());
      if (random() % 8 == 0) input.resize(random() % input.size());
      RunInput(input);
    }
  }
}

}  // namespace
}  // namespace sidewarp::testing
