// A limit on bytes that are allocated elsewhere.
#ifndef SIDEWARP_SERVER_BASE_BUDGET_H_
#define SIDEWARP_SERVER_BASE_BUDGET_H_

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace sidewarp::server {

// The RESOURCE_EXHAUSTED error for wanting `wanted` bytes of `memory`. It says whether waiting
// helps.
absl::Status OutOfMemory(std::string_view memory, size_t wanted, size_t used, size_t limit);

// Thread-safe. It must outlive its shares.
class Budget {
 public:
  // Gives its bytes back when dropped.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept { *this = std::move(other); }
    Share& operator=(Share&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Share() {
      if (budget_ != nullptr) budget_->used_ -= bytes_;
    }

   private:
    friend class Budget;
    Share(Budget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}

    Budget* budget_ = nullptr;
    size_t bytes_ = 0;
  };

  // `name` goes into errors, and should name the flag that sets the limit.
  Budget(std::string name, size_t limit) : name_(std::move(name)), limit_(limit) {}

  absl::StatusOr<Share> Take(size_t bytes);

  size_t used() const { return used_; }
  size_t limit() const { return limit_; }

 private:
  const std::string name_;
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_BUDGET_H_
