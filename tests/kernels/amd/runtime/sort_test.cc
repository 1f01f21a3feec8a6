#include "kernels/hip/sort/sort.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/blocking_runner.h"
#include "kernels/hip/sort/plan.h"
#include "tests/kernels/amd/runtime/hip_test.h"

namespace sidewarp::kernels::hip {
namespace {

class SortTest : public HipTest {
 protected:
  // Each key's value is its position, so the values show whether equal keys kept their order.
  void ExpectSorted(const std::vector<uint32_t>& keys, int key_bits) {
    SCOPED_TRACE(::testing::Message() << keys.size() << " keys of " << key_bits << " bits");
    const auto count = static_cast<int>(keys.size());
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);

    BlockingRunner runner = BlockingRunner::Create(device()).value();
    const auto upload = [&](const std::vector<uint32_t>& words) {
      return reinterpret_cast<uint32_t*>(runner.Upload(std::as_bytes(std::span(words))).value());
    };
    const auto download = [&](const uint32_t* data) {
      std::vector<uint32_t> words(count);
      const std::vector<std::byte> bytes = runner.Download(data, count * sizeof *data).value();
      std::memcpy(words.data(), bytes.data(), bytes.size());
      return words;
    };
    const std::vector<uint32_t> stale(count, UINT32_MAX);
    const Allocation scratch = device().Allocate(SortScratchBytes(count)).value();
    const wave::update::SortJob job = {.keys = upload(keys),
                                       .values = upload(order),
                                       .sorted_keys = upload(stale),
                                       .sorted_values = upload(stale),
                                       .count = count,
                                       .key_bits = key_bits,
                                       .scratch = {scratch.data(), scratch.size()}};
    const auto module = Module::Load(FirstGpu(), sort_code).value();
    const auto stream = device().CreateStream().value();
    ASSERT_EQ(SortPairs(*module, job, *stream), absl::OkStatus());
    ASSERT_EQ(stream->Synchronize(), absl::OkStatus());

    const uint64_t mask = (uint64_t{1} << key_bits) - 1;
    std::ranges::stable_sort(order, {}, [&](uint32_t at) { return keys[at] & mask; });
    std::vector<uint32_t> sorted_keys(count);
    for (int i = 0; i < count; ++i) sorted_keys[i] = keys[order[i]];
    EXPECT_TRUE(download(job.sorted_values) == order);
    EXPECT_TRUE(download(job.sorted_keys) == sorted_keys);
    EXPECT_TRUE(download(job.keys) == keys);
  }

  std::vector<uint32_t> RandomKeys(int count) {
    std::vector<uint32_t> keys(count);
    std::ranges::generate(keys, std::mt19937(count));
    return keys;
  }
};

TEST_P(SortTest, SortsByAnyNumberOfBitsAndIgnoresTheRest) {
  for (const int bits : {0, 1, 7, 8, 9, 16, 17, 25, 32}) ExpectSorted(RandomKeys(5000), bits);
}

TEST_P(SortTest, SortsCountsAroundAWaveAndATile) {
  for (const int count :
       {1, 63, 64, 65, sort::kTilePairs - 1, sort::kTilePairs, sort::kTilePairs + 1}) {
    ExpectSorted(RandomKeys(count), 11);
  }
}

TEST_P(SortTest, SortsMoreTilesThanAWaveHasLanes) {
  ExpectSorted(RandomKeys(70 * sort::kTilePairs + 3), 10);
}

TEST_P(SortTest, KeepsEqualKeysInTheirOrder) {
  ExpectSorted(std::vector<uint32_t>(5000, 0), 16);
  ExpectSorted(std::vector<uint32_t>(5000, UINT32_MAX), 32);
}

INSTANTIATE_TEST_SUITE_P(Devices, SortTest, ::testing::Values("hip", "hip_emulated"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace sidewarp::kernels::hip
