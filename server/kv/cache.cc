#include "server/kv/cache.h"

#include <algorithm>
#include <utility>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {

Cache::Cache(const Spec& spec, PagePool& pool)
    : spec_(spec), layout_(LayoutOf(spec)), pool_(pool), layers_(spec.layers) {}

Cache::Cache(const Cache& parent)
    : spec_(parent.spec_), layout_(parent.layout_), pool_(parent.pool_), layers_(parent.layers_) {
  for (Layer& layer : layers_) {
    layer.readers = 0;
    pool_.Share(layer.pages);
  }
}

Cache::~Cache() {
  for (const Layer& layer : layers_) pool_.Release(layer.pages);
}

size_t Cache::pages() const {
  size_t pages = 0;
  for (const Layer& layer : layers_) pages += PagesAt(layer, layer.length);
  return pages;
}

absl::Status Cache::CheckForkable() const {
  for (int32_t layer = 0; layer < spec_.layers; ++layer) {
    SW_RETURN_IF_ERROR(CheckAccess(layer, /*to_change=*/false));
  }
  return absl::OkStatus();
}

absl::Status Cache::Truncate(int64_t length, std::optional<int32_t> only_layer) {
  SW_RETURN_IF_ERROR(CheckRange("length", length, 0, kernels::kMaxCachedTokens));
  const int32_t first = only_layer.value_or(0);
  const int32_t last = only_layer.value_or(spec_.layers - 1);
  int64_t longest = 0;
  for (int32_t i = first; i <= last; ++i) {
    SW_RETURN_IF_ERROR(CheckAccess(i, /*to_change=*/true));
    const Layer& layer = layers_[i];
    longest = std::max(longest, layer.length);
    if (length > 0 && WindowStart(length) < layer.first_token) {
      return OutOfRange("length is ", length, ", and the window has freed the tokens before ",
                        layer.first_token, " in layer ", i, "; it must be 0 or at least ",
                        layer.first_token + *spec_.window);
    }
  }
  if (length > longest) {
    return OutOfRange("length is ", length, "; there are only ", longest, " tokens to keep");
  }
  for (Layer& layer : std::span(layers_).subspan(first, last + 1 - first)) {
    layer.length = std::min(layer.length, length);
    if (length == 0) layer.first_token = 0;
    ReleaseTail(layer);
  }
  return absl::OkStatus();
}

absl::Status Cache::CheckStep(int32_t layer, int64_t new_tokens) const {
  SW_RETURN_IF_ERROR(CheckAccess(layer, /*to_change=*/new_tokens > 0));
  if (new_tokens <= kernels::kMaxCachedTokens - length(layer)) return absl::OkStatus();
  return OutOfRange("new_tokens is ", new_tokens, " and the layer has ", length(layer),
                    "; it holds at most ", kernels::kMaxCachedTokens);
}

size_t Cache::PagesWanted(int32_t index, int64_t new_tokens) const {
  if (new_tokens == 0) return 0;
  const Layer& layer = layers_[index];
  return PagesAt(layer, layer.length + new_tokens) - layer.pages.size() + SharedTailPages(layer);
}

kernels::CachedSequence Cache::BeginStep(int32_t index, int64_t new_tokens,
                                         std::vector<PageCopy>& copies) {
  Layer& layer = layers_[index];
  if (new_tokens == 0) {
    ++layer.readers;
  } else {
    layer.appending = true;
    // The originals stay held until the step ends.
    for (uint32_t& page : std::span(layer.pages).last(SharedTailPages(layer))) {
      copies.push_back({.from = page, .to = pool_.Take()});
      page = copies.back().to;
    }
    const size_t pages = PagesAt(layer, layer.length + new_tokens);
    while (layer.pages.size() < pages) layer.pages.push_back(pool_.Take());
  }
  return {.length = layer.length,
          .first_token = layer.first_token,
          .pages = layer.pages,
          .key_scale = spec_.k_scale.value_or(1),
          .value_scale = spec_.v_scale.value_or(1)};
}

void Cache::CommitStep(int32_t index, int64_t new_tokens, std::span<const PageCopy> copies) {
  Layer& layer = layers_[index];
  if (new_tokens == 0) {
    --layer.readers;
    return;
  }
  layer.appending = false;
  for (const PageCopy& copy : copies) pool_.Release({&copy.from, 1});

  // The window lags by one append, so that the append can be attended to again, or undone.
  const int64_t unseen = WindowStart(layer.length) - layer.first_token;
  layer.length += new_tokens;
  if (unseen < layout_.page_tokens) return;
  const int64_t blocks = unseen / layout_.page_tokens;
  const auto kept = layer.pages.begin() + blocks * layout_.block_pages();
  pool_.Release({layer.pages.begin(), kept});
  layer.pages.erase(layer.pages.begin(), kept);
  layer.first_token += blocks * layout_.page_tokens;
}

void Cache::UndoStep(int32_t index, int64_t new_tokens, std::span<const PageCopy> copies) {
  Layer& layer = layers_[index];
  if (new_tokens == 0) {
    --layer.readers;
    return;
  }
  layer.appending = false;
  ReleaseTail(layer);
  const std::span tail = std::span(layer.pages).last(copies.size());
  pool_.Release(tail);
  std::ranges::transform(copies, tail.begin(), &PageCopy::from);
}

absl::Status Cache::CheckAccess(int32_t index, bool to_change) const {
  SW_RETURN_IF_ERROR(CheckRange("layer", index, 0, spec_.layers - 1));
  const Layer& layer = layers_[index];
  if (!layer.appending && (!to_change || layer.readers == 0)) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("another call is ",
                                         layer.appending ? "appending to" : "reading", " layer ",
                                         index, "; try again when it has been answered"));
}

size_t Cache::PagesAt(const Layer& layer, int64_t length) const {
  return (length - layer.first_token + layout_.page_tokens - 1) / layout_.page_tokens *
         layout_.block_pages();
}

size_t Cache::SharedTailPages(const Layer& layer) const {
  // The pages of a block are shared and released together, so one speaks for all.
  const bool shared = layer.length % layout_.page_tokens != 0 && pool_.shared(layer.pages.back());
  return shared ? layout_.block_pages() : 0;
}

int64_t Cache::WindowStart(int64_t position) const {
  return spec_.window ? std::max<int64_t>(position - *spec_.window, 0) : 0;
}

void Cache::ReleaseTail(Layer& layer) {
  const size_t kept = PagesAt(layer, layer.length);
  pool_.Release(std::span(layer.pages).subspan(kept));
  layer.pages.resize(kept);
  // Or the lists of caches that were once long would take host memory that no limit counts.
  if (kept < layer.pages.capacity() / 4) layer.pages.shrink_to_fit();
}

}  // namespace sidewarp::server::kv
