#include "server/kv/cache_store.h"

#include <sys/random.h>

#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "server/base/budget.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::kv {
namespace {

absl::Status Lost(std::string_view field) {
  return absl::NotFoundError(absl::StrCat(
      "cache lost: ", field,
      " names no open cache; it was closed, its lease ran out, or the server has restarted"));
}

// Asks the device about the plainest decode step.
absl::Status CheckRuns(const PoolMember& member, const kernels::PageLayout& layout) {
  const std::array<int64_t, 2> starts = {0, 1};
  const std::vector<uint32_t> pages(layout.block_pages());
  const kernels::CachedSequence sequence = {.pages = pages};
  const int64_t heads = layout.kv_heads, key_dim = layout.head_dim, value_dim = layout.value_dim;
  return member.device->paged_attention().Check(
      {.step = {.dtype = layout.dtype == DType::kFloat8E4M3 ? DType::kBFloat16 : layout.dtype,
                .batch = 1,
                .queries = 1,
                .keys = 1,
                .heads = layout.kv_heads,
                .kv_heads = layout.kv_heads,
                .head_dim = layout.head_dim,
                .value_dim = layout.value_dim,
                .query_starts = starts,
                .key_starts = starts,
                .q = {nullptr, 0, heads * key_dim, key_dim},
                .k = {nullptr, 0, heads * key_dim, key_dim},
                .v = {nullptr, 0, heads * value_dim, value_dim},
                .out = {nullptr, 0, heads * value_dim, value_dim}},
       .layout = layout,
       .sequences = {&sequence, 1}});
}

std::string LayoutText(const kernels::PageLayout& layout) {
  return absl::StrCat(layout.kv_heads, " heads of dims ", layout.head_dim, " and ",
                      layout.value_dim, " in ", NameOf(layout.dtype));
}

std::string WindowText(std::optional<int64_t> window) {
  return window ? absl::StrCat("a window of ", *window) : "no window";
}

absl::Status CheckAlike(const Format& format, const Format& first, bool same_window) {
  if (format.member != first.member) {
    return Invalid("its cache is on ", format.member->name(), " and the first is on ",
                   first.member->name(), "; the caches of a call must share a device");
  }
  if (format.layout != first.layout) {
    return Invalid("its cache has ", LayoutText(format.layout), " and the first has ",
                   LayoutText(first.layout), "; the caches of a call must agree");
  }
  if (same_window && format.window != first.window) {
    return Invalid("its cache has ", WindowText(format.window), " and the first has ",
                   WindowText(first.window), "; they must agree unless window_left is given");
  }
  return absl::OkStatus();
}

absl::Status CheckLength(const Cache& cache, int32_t layer, int64_t length) {
  if (cache.length(layer) == length) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("length is ", length, ", and layer ", layer,
                                                    " has ", cache.length(layer),
                                                    " tokens; they must be equal"));
}

}  // namespace

CacheStore::CacheStore(const DevicePool& pool, const StoreLimits& limits, std::function<Time()> now)
    : pool_(pool), limits_(limits), now_(std::move(now)) {
  for (const PoolMember& member : pool.members()) {
    homes_.push_back({&member, PagePool(member.kv_memory.size() / kernels::kPageBytes)});
  }
}

absl::StatusOr<CacheInfo> CacheStore::Create(const Spec& spec, std::string_view device) {
  SW_RETURN_IF_ERROR(InContext("spec", CheckSpec(spec)));
  const kernels::PageLayout layout = LayoutOf(spec);
  const PoolMember* member = nullptr;
  if (device.empty()) {
    // New caches are empty, so by free pages alone a burst of them would all go to one device.
    const auto crowding = [this](const PoolMember& candidate) {
      const Usage usage = UsageOf(candidate);
      return -static_cast<int64_t>(usage.free_pages * kernels::kPageBytes / (usage.caches + 1));
    };
    const auto accepts = [&](const PoolMember& candidate) { return CheckRuns(candidate, layout); };
    SW_ASSIGN_OR_RETURN(member, pool_.Choose(accepts, crowding));
  } else {
    SW_ASSIGN_OR_RETURN(member, pool_.Find(device));
    SW_RETURN_IF_ERROR(CheckRuns(*member, layout));
  }

  const MutexLock lock(mutex_);
  const Time now = CloseExpired();
  SW_RETURN_IF_ERROR(CheckRoom(spec));
  Home& home = HomeOf(*member);
  return Add(std::make_shared<Cache>(spec, home.pages), home, now);
}

absl::StatusOr<CacheInfo> CacheStore::Fork(const CacheId& id) {
  const MutexLock lock(mutex_);
  const Time now = CloseExpired();
  const Entry* parent = Touch(id, now);
  if (parent == nullptr) return Lost("id");
  SW_RETURN_IF_ERROR(parent->cache->CheckForkable());
  SW_RETURN_IF_ERROR(CheckRoom(parent->cache->spec()));
  Home& home = *parent->home;
  if (const size_t holds = home.pages.holds() + parent->cache->pages();
      holds > limits_.page_holds) {
    return absl::ResourceExhaustedError(
        absl::StrCat("with this fork the caches on ", home.member->name(), " would list ", holds,
                     " pages, shared ones included; the most is ", limits_.page_holds,
                     " (--max-kv-page-holds); close some"));
  }
  return Add(std::make_shared<Cache>(*parent->cache), home, now);
}

absl::Status CacheStore::Truncate(const CacheId& id, int64_t length, std::optional<int32_t> layer) {
  const MutexLock lock(mutex_);
  const Entry* entry = Touch(id, CloseExpired());
  return entry == nullptr ? Lost("id") : entry->cache->Truncate(length, layer);
}

absl::StatusOr<CacheInfo> CacheStore::Describe(const CacheId& id) {
  const MutexLock lock(mutex_);
  const Entry* entry = Touch(id, CloseExpired());
  if (entry == nullptr) return Lost("id");
  return InfoOf(id, *entry);
}

std::vector<int32_t> CacheStore::Renew(std::span<const CacheId> ids) {
  std::vector<int32_t> lost;
  const MutexLock lock(mutex_);
  const Time now = CloseExpired();
  for (int32_t i = 0; i < std::ssize(ids); ++i) {
    if (Touch(ids[i], now) == nullptr) lost.push_back(i);
  }
  return lost;
}

absl::Status CacheStore::Close(const CacheId& id) {
  const MutexLock lock(mutex_);
  if (Touch(id, CloseExpired()) == nullptr) return Lost("id");
  Remove(id);
  return absl::OkStatus();
}

absl::StatusOr<Format> CacheStore::FormatOf(const CacheId& id, std::string_view field) {
  const MutexLock lock(mutex_);
  const Entry* entry = Touch(id, CloseExpired());
  if (entry == nullptr) return Lost(field);
  return entry->format();
}

absl::Status CacheStore::ClaimSteps(int32_t layer, std::span<const Step> steps,
                                    const Format& format, bool same_window, Claim& claim) {
  claim.held_.reserve(steps.size());
  claim.sequences_.reserve(steps.size());
  const MutexLock lock(mutex_);
  absl::Cleanup let_go = [&claim] { claim.held_.clear(); };
  const Time now = CloseExpired();
  const uint64_t call = ++calls_;
  size_t wanted = 0;
  for (const Step& step : steps) {
    const auto name = [&] { return absl::StrCat("steps[", &step - steps.data(), "]"); };
    Entry* entry = Touch(step.id, now);
    if (entry == nullptr) return Lost(name() + ".id");
    if (std::exchange(entry->last_call, call) == call) {
      return Invalid(name(), ".id is also an earlier step's; a call steps each cache once");
    }
    absl::Status status = CheckAlike(entry->format(), format, same_window);
    if (status.ok()) status = entry->cache->CheckStep(layer, step.new_tokens);
    if (status.ok()) status = CheckLength(*entry->cache, layer, step.length);
    if (!status.ok()) return InContext(name(), status);
    wanted += entry->cache->PagesWanted(layer, step.new_tokens);
    claim.held_.push_back({entry->cache, step.new_tokens});
  }
  if (const PagePool& pages = HomeOf(*format.member).pages; wanted > pages.free()) {
    return OutOfMemory(absl::StrCat("KV pages on ", format.member->name(), " (--kv-memory)"),
                       wanted * kernels::kPageBytes, pages.used() * kernels::kPageBytes,
                       (pages.used() + pages.free()) * kernels::kPageBytes);
  }
  std::move(let_go).Cancel();
  claim.Begin(*this, layer);
  return absl::OkStatus();
}

absl::StatusOr<Format> CacheStore::ClaimToRead(const CacheId& id, int32_t layer, Claim& claim) {
  const MutexLock lock(mutex_);
  const Entry* entry = Touch(id, CloseExpired());
  if (entry == nullptr) return Lost("id");
  SW_RETURN_IF_ERROR(entry->cache->CheckStep(layer, /*new_tokens=*/0));
  claim.held_.push_back({entry->cache});
  claim.Begin(*this, layer);
  return entry->format();
}

Usage CacheStore::UsageOf(const PoolMember& member) {
  const MutexLock lock(mutex_);
  CloseExpired();
  const Home& home = HomeOf(member);
  return {.used_pages = home.pages.used(), .free_pages = home.pages.free(), .caches = home.caches};
}

Time CacheStore::CloseExpired() {
  const Time now = now_();
  while (!checks_.empty() && checks_.begin()->first <= now) {
    const CacheId id = checks_.begin()->second;
    if (Entry& entry = entries_.at(id); entry.expires <= now) {
      Remove(id);
    } else {
      checks_.erase(checks_.begin());
      entry.next_check = entry.expires;
      checks_.emplace(entry.next_check, id);
    }
  }
  return now;
}

CacheStore::Entry* CacheStore::Touch(const CacheId& id, Time now) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  found->second.expires = now + found->second.cache->spec().lease;
  return &found->second;
}

absl::Status CacheStore::CheckRoom(const Spec& spec) const {
  if (entries_.size() < limits_.caches && layers_ + spec.layers <= limits_.layers) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(entries_.size(), " caches with ", layers_, " layers are open, and this one has ",
                   spec.layers, "; the most is ", limits_.caches, " caches (--max-kv-caches) and ",
                   limits_.layers, " layers (--max-kv-layers); try again when some are closed"));
}

CacheInfo CacheStore::Add(std::shared_ptr<Cache> cache, Home& home, Time now) {
  CacheId id;
  do {
    PCHECK(getrandom(id.data(), sizeof id, 0) == sizeof id);
  } while (entries_.contains(id));
  ++home.caches;
  layers_ += cache->spec().layers;
  const Time expires = now + cache->spec().lease;
  checks_.emplace(expires, id);
  return InfoOf(id, entries_[id] = {std::move(cache), &home, expires, expires});
}

void CacheStore::Remove(CacheId id) {
  const Entry entry = std::move(entries_.extract(id).mapped());
  --entry.home->caches;
  layers_ -= entry.cache->spec().layers;
  checks_.erase({entry.next_check, id});
}

CacheStore::Home& CacheStore::HomeOf(const PoolMember& member) {
  return homes_[&member - pool_.members().data()];
}

CacheInfo CacheStore::InfoOf(const CacheId& id, const Entry& entry) {
  const Cache& cache = *entry.cache;
  CacheInfo info = {
      .id = id, .spec = cache.spec(), .device = entry.home->member->name(), .pages = cache.pages()};
  for (int32_t layer = 0; layer < info.spec.layers; ++layer) {
    info.lengths.push_back(cache.length(layer));
    if (info.spec.window) info.first_tokens.push_back(cache.first_token(layer));
  }
  return info;
}

void CacheStore::Claim::Begin(CacheStore& store, int32_t layer) {
  store_ = &store;
  layer_ = layer;
  for (Held& held : held_) {
    const size_t before = copies_.size();
    sequences_.push_back(held.cache->BeginStep(layer, held.new_tokens, copies_));
    held.copies = copies_.size() - before;
  }
}

void CacheStore::Claim::End(void (Cache::*end_step)(int32_t, int64_t, std::span<const PageCopy>)) {
  if (store_ == nullptr) return;
  const MutexLock lock(std::exchange(store_, nullptr)->mutex_);
  std::span<const PageCopy> copies = copies_;
  for (const Held& held : held_) {
    (*held.cache.*end_step)(layer_, held.new_tokens, copies.first(held.copies));
    copies = copies.subspan(held.copies);
  }
  held_.clear();
}

}  // namespace sidewarp::server::kv
