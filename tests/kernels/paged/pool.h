// Scatters a case's cached tokens over a pool of pages that is otherwise all NaNs.
#ifndef SIDEWARP_TESTS_KERNELS_PAGED_POOL_H_
#define SIDEWARP_TESTS_KERNELS_PAGED_POOL_H_
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "tests/kernels/paged/paged_case.h"

namespace sidewarp::testing {

class Pool {
 public:
  // `test` must outlive it.
  explicit Pool(const PagedCase& test);

  // With their pages.
  std::span<const kernels::CachedSequence> sequences() const { return sequences_; }

  // The pages from the case's first_page on, before the launch.
  const std::vector<std::byte>& image() const { return image_; }

  // An error unless `after` is the image with the new tokens, whatever pads their rows.
  absl::Status CheckAppended(std::span<const std::byte> after) const;

 private:
  // Calls visit(offset in the image, stored bytes, row bytes) for each cached row, or each new one.
  template <class Visit>
  void ForEachRow(bool fresh, Visit visit) const;

  const PagedCase& test_;
  const kernels::PageLayout layout_;
  std::vector<uint32_t> numbers_;
  std::vector<kernels::CachedSequence> sequences_;
  std::vector<std::byte> image_;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_KERNELS_PAGED_POOL_H_
