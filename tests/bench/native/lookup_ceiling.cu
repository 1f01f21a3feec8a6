// The ceiling of a lookup: how fast a GPU reads random rows when it does nothing else.
#include <cstdint>
#include <numeric>

#include "kernels/cuda/runtime.h"
#include "tests/bench/native/harness.h"

namespace sidewarp::bench {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadRows = 16;

// The finaliser of SplitMix64, which turns a counter into independent bits.
__device__ uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  return (x ^ (x >> 27)) * 0x94D049BB133111EB;
}

// Written by about one thread in 2^32, which is enough for the compiler to keep the loads.
__device__ volatile uint32_t sink;

// There are no ids to wait for and no results to write. `lanes` threads read the aligned words that
// a row lies in.
__global__ void __launch_bounds__(kThreads)
    ReadRandomRows(const uint4* __restrict__ table, uint64_t row_count, uint64_t row_bytes,
                   unsigned lanes, uint64_t first_draw) {
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const uint64_t draw = first_draw + uint64_t{thread / lanes} * kThreadRows;
  uint32_t folded = 0;
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    const uint64_t row = __umul64hi(Mix(draw + i), row_count);
    const uint4 words = table[row * row_bytes / sizeof(uint4) + thread % lanes];
    folded ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  if (folded == 1) sink = threadIdx.x;
}

}  // namespace

// Reads `draws` rows, other ones on each call.
extern "C" const char* sw_read_random_rows(Harness* harness, const void* table, int64_t row_count,
                                           int64_t row_bytes, int64_t draws) {
  constexpr int64_t kWordBytes = sizeof(uint4);
  constexpr int kBlockWords = kThreads * kThreadRows;
  if (draws % kBlockWords != 0) return "draws must be a multiple of 4096";
  const int64_t lanes =
      (row_bytes - std::gcd(row_bytes, kWordBytes) + kWordBytes - 1) / kWordBytes + 1;
  static uint64_t drawn = 0;
  ReadRandomRows<<<draws / kBlockWords * lanes, kThreads, 0,
                   kernels::cuda::Native(harness->stream())>>>(static_cast<const uint4*>(table),
                                                               row_count, row_bytes, lanes, drawn);
  drawn += draws;
  return ErrorText(kernels::cuda::ToStatus(cudaGetLastError(), "reading random rows"));
}

}  // namespace sidewarp::bench
