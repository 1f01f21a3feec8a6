#include "server/kv/page_pool.h"

#include "absl/log/check.h"

namespace sidewarp::server::kv {

uint32_t PagePool::Take() {
  CHECK_GT(free(), 0U);
  ++holds_;
  if (freed_.empty()) {
    holders_.push_back(1);
    return holders_.size() - 1;
  }
  const uint32_t page = freed_.back();
  freed_.pop_back();
  holders_[page] = 1;
  return page;
}

void PagePool::Share(std::span<const uint32_t> pages) {
  holds_ += pages.size();
  for (const uint32_t page : pages) ++holders_[page];
}

void PagePool::Release(std::span<const uint32_t> pages) {
  holds_ -= pages.size();
  for (const uint32_t page : pages) {
    CHECK_GT(holders_[page], 0U);
    if (--holders_[page] == 0) freed_.push_back(page);
  }
}

}  // namespace sidewarp::server::kv
