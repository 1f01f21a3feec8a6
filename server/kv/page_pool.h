// Which of a device's pages are in use, and by how many caches.
#ifndef SIDEWARP_SERVER_KV_PAGE_POOL_H_
#define SIDEWARP_SERVER_KV_PAGE_POOL_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace sidewarp::server::kv {

// It deals in page numbers, and never touches the memory. The page that was freed last is taken
// first, so a pool in host memory is resident only up to its peak use. Not thread-safe.
class PagePool {
 public:
  explicit PagePool(size_t pages) : pages_(pages) {}

  // A page with one holder, and with stale bytes. REQUIRES: one is free.
  uint32_t Take();
  // Each page gains a holder, or loses one. A page without holders is free.
  void Share(std::span<const uint32_t> pages);
  void Release(std::span<const uint32_t> pages);

  bool shared(uint32_t page) const { return holders_[page] > 1; }
  size_t used() const { return holders_.size() - freed_.size(); }
  size_t free() const { return pages_ - used(); }
  // The sum of all pages' holders.
  size_t holds() const { return holds_; }

 private:
  size_t pages_;
  size_t holds_ = 0;
  std::vector<uint32_t> holders_;  // Of each page that has ever been taken.
  std::vector<uint32_t> freed_;
};

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_PAGE_POOL_H_
