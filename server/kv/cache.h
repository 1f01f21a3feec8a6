// One KV cache: which pages hold each layer's tokens.
#ifndef SIDEWARP_SERVER_KV_CACHE_H_
#define SIDEWARP_SERVER_KV_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/paged_attention.h"
#include "server/kv/page_pool.h"
#include "server/kv/spec.h"

namespace sidewarp::server::kv {

// A shared page that an append must copy before it writes.
struct PageCopy {
  uint32_t from = 0;
  uint32_t to = 0;
};

// It holds its pages until it is destroyed. Neither it nor its pool is thread-safe.
class Cache {
 public:
  // REQUIRES: `spec` passes CheckSpec, and `pool` outlives the cache.
  Cache(const Spec& spec, PagePool& pool);
  // A fork. REQUIRES: `parent` passes CheckForkable.
  Cache(const Cache& parent);
  Cache& operator=(const Cache&) = delete;
  ~Cache();

  const Spec& spec() const { return spec_; }
  const kernels::PageLayout& layout() const { return layout_; }
  // These leave out an append that is under way.
  int64_t length(int32_t layer) const { return layers_[layer].length; }
  int64_t first_token(int32_t layer) const { return layers_[layer].first_token; }
  size_t pages() const;

  absl::Status CheckForkable() const;
  // Cuts `only_layer`, or else all layers. An error has changed none.
  absl::Status Truncate(int64_t length, std::optional<int32_t> only_layer);

  // A step appends `new_tokens` to a layer, or with none only reads it. From BeginStep until
  // CommitStep or UndoStep, the layer's list of pages stays as it is, and a device may use it.
  absl::Status CheckStep(int32_t layer, int64_t new_tokens) const;
  // REQUIRES, for both: the step passes CheckStep.
  size_t PagesWanted(int32_t layer, int64_t new_tokens) const;
  // Adds to `copies`. REQUIRES: the pool has the pages.
  kernels::CachedSequence BeginStep(int32_t layer, int64_t new_tokens,
                                    std::vector<PageCopy>& copies);
  // `copies` are those that BeginStep added.
  void CommitStep(int32_t layer, int64_t new_tokens, std::span<const PageCopy> copies);
  void UndoStep(int32_t layer, int64_t new_tokens, std::span<const PageCopy> copies);

 private:
  struct Layer {
    int64_t length = 0;
    int64_t first_token = 0;
    std::vector<uint32_t> pages;
    int32_t readers = 0;
    bool appending = false;
  };

  absl::Status CheckAccess(int32_t layer, bool to_change) const;
  // How many pages the layer has at this length.
  size_t PagesAt(const Layer& layer, int64_t length) const;
  // How many pages at the layer's end have room left, and belong to another cache too.
  size_t SharedTailPages(const Layer& layer) const;
  // The first token that a query at `position` can see.
  int64_t WindowStart(int64_t position) const;
  void ReleaseTail(Layer& layer);

  const Spec spec_;
  const kernels::PageLayout layout_;
  PagePool& pool_;
  std::vector<Layer> layers_;
};

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_CACHE_H_
