// What the host tells the kernel about a launch.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PLAN_H_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PLAN_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels::cuda::hopper {

// Of q, and of k: of each sequence, or of all together if they are packed.
inline constexpr int32_t kMaxTokens = 1 << 30;

// A stride cannot be negative, but kMaxTokens of these bytes add up to 0 in a 64-bit address.
inline constexpr int64_t kWrappingStride = int64_t{1} << 34;

// Stands for a window's open side. It exceeds every position, and sums with it do not overflow.
inline constexpr int64_t kUnbounded = int64_t{1} << 62;

// How bfloat16 output is rounded: to nearest even, or by adding this to its bits and truncating.
inline constexpr int32_t kRoundToEven = -1;

// The logit of a query and a key is `unit` times their score. The score is their plain product,
// unless it is `adjusted`: then it is the product times `factor`, capped, biased and masked.
struct Scoring {
  float unit;       // Positive.
  float log2_unit;  // unit / ln 2
  float factor;
  float softcap;  // 0 for none.
  bool adjusted;
};

struct Mask {
  const std::byte* data;  // Null for none. The strides count bytes.
  int64_t batch_stride;
  int64_t head_stride;
  int64_t query_stride;
  int32_t key_stride;
  DType dtype;
};

// What the kernel needs of a PageLayout beyond the tensor maps.
struct Paging {
  int32_t page_tokens;  // 0 if keys and values are plain tensors.
  int32_t page_heads;
  int32_t block_pages;
  // The lowest in use. The maps start in it, as the copy engine needs memory where a map starts.
  uint32_t first_page;
};

// One problem.
struct Request {
  CUtensorMap q, k, v, out;

  std::byte* out_data;  // The strides count bytes.
  int64_t out_batch_stride;
  int64_t out_token_stride;
  int64_t out_head_stride;
  float* lse;
  const float* alibi_slopes;
  const float* sinks;
  Mask mask;
  int64_t window_left;
  int64_t window_right;
  Scoring scoring;
  Paging paging;
  float value_scale;
  int32_t queries;  // Of all sequences together if they are packed.
  int32_t heads;
  int32_t first_head;  // Of those that are worked on. 0 unless paged.
  int32_t heads_per_kv_head;
  int32_t value_dim;
  int32_t rounding;
  bool packed;
};

// Sequences of one request that have the same lengths: all of them, or one if they are packed.
// Each tile of queries of each of their heads is one item of work.
struct Segment {
  int64_t end_item;  // Items are numbered through the launch.
  int64_t q_offset;
  int32_t request;
  int32_t first_query;  // 0 unless packed.
  int32_t first_key;    // Likewise. If paged, the first of the sequence's keys that has a page.
  int32_t page_list;    // If paged, where its page numbers start among the plan's 32-bit words.
  int32_t queries;
  int32_t keys;
  int32_t all_heads;   // Of all sequences.
  int32_t band_heads;  // How many heads are worked on together, longest tiles first.
};

// How the items go to the blocks: whole, but for one run of them that are cut into parts.
struct Deal {
  int64_t draws;  // Whole items and parts.
  int64_t first_cut;
  int32_t cut_items;
  int32_t parts;         // Of each.
  int32_t part_queries;  // Those of one or more warpgroups.
};

struct LaunchParameters {
  constexpr const std::byte* plan() const { return large_plan ? large_plan : small_plan; }

  // These come first and together, since each line of the parameters is a trip to memory.
  const std::byte* large_plan;  // Null if the plan is small.
  int32_t requests;
  int32_t segments;
  Deal deal;
  unsigned long long* tickets;  // 0 before and after each launch.
  bool paged;                   // As all of its requests are, or none.
  // A plan is an array of requests, one of segments, and the lists of page numbers. One that fits
  // here needs no copy of its own.
  alignas(Request) std::byte small_plan[2 * (sizeof(Request) + sizeof(Segment))];
};

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PLAN_H_
