// Moves keys and values as they are stored, which needs no kernel.
#ifndef SIDEWARP_SERVER_KV_COPIES_H_
#define SIDEWARP_SERVER_KV_COPIES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/device.h"
#include "kernels/paged_attention.h"
#include "kernels/stream.h"
#include "server/engine/job.h"
#include "server/kv/cache.h"

namespace sidewarp::server::kv {

absl::Status CopyPages(std::byte* pool, std::span<const PageCopy> copies, kernels::Stream& stream);

// Some tokens of a cached sequence, and dense [tokens, kv_heads, dim] tensors for them.
struct TokenCopy {
  enum class Direction : uint8_t { kToPages, kFromPages };

  Direction direction = Direction::kFromPages;
  std::byte* pool = nullptr;
  kernels::PageLayout layout;
  kernels::CachedSequence sequence;
  int64_t start = 0;
  int64_t end = 0;
  std::byte* k = nullptr;
  std::byte* v = nullptr;

  // The part from `first` tokens after its start up to `last` tokens after it, both clipped.
  TokenCopy Part(int64_t first, int64_t last) const;
};

// A long copy is launched in pieces of this many tokens.
inline constexpr int64_t kPieceTokens = kernels::kPageTokenStep;
constexpr int64_t PiecesOf(int64_t tokens) { return (tokens + kPieceTokens - 1) / kPieceTokens; }

Work PriceCopy(const kernels::PageLayout& layout, int64_t tokens, const kernels::DeviceInfo& info);

// It touches those tokens' dims alone, so no stale byte of a page gets out.
absl::Status CopyTokens(const TokenCopy& copy, kernels::Stream& stream);

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_COPIES_H_
