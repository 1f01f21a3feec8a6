// A step of some KV caches, with all their contents on the host.
#ifndef SIDEWARP_TESTS_KERNELS_PAGED_PAGED_CASE_H_
#define SIDEWARP_TESTS_KERNELS_PAGED_PAGED_CASE_H_
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/paged_attention.h"
#include "tests/kernels/attention/attention_case.h"
#include "tests/kernels/attention/random_case.h"

namespace sidewarp::testing {

struct PagedCase {
  // Packed. Its keys and values are the cached ones and then the new ones, before they are stored.
  AttentionCase whole;
  DType stored = DType::kBFloat16;
  std::vector<kernels::CachedSequence> sequences;  // Without their pages.
  uint32_t first_page = 0;                         // The lowest page number in use.
  bool in_host_memory = false;                     // Where all but the pages lie.

  kernels::PageLayout layout() const;
};

struct Step {
  int64_t cached = 0;
  int64_t fresh = 1;
  int64_t queries = fresh;
};

struct Heads {
  int32_t heads = 4;
  int32_t kv_heads = 2;
  int32_t head_dim = 128;
  int32_t value_dim = head_dim;
};

// Causal, with random inputs. Queries on float8 pages are bfloat16.
PagedCase StepsOf(DType stored, Heads heads, std::span<const Step> steps);

// An attention case of the same seed and extras, cut into cached and new tokens.
PagedCase DrawPagedCase(uint64_t seed, std::span<const Extra> extras);

// Gives up every page that no query's window reaches.
void FreePagesBehindWindow(PagedCase& test);

// A row as a page holds it.
std::vector<std::byte> Stored(std::span<const float> row, DType dtype, float scale);

// The new tokens alone, as the kernel's `step` has them.
AttentionCase NewTokensOf(const PagedCase& test);
// Plain attention over the keys and values as they are stored.
AttentionCase AsStored(const PagedCase& test);

std::string Describe(const PagedCase& test);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_PAGED_PAGED_CASE_H_
