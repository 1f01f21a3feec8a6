// Moves table data to and from a device while that serves lookups.
#ifndef SIDEWARP_SERVER_EMBEDDING_STAGING_H_
#define SIDEWARP_SERVER_EMBEDDING_STAGING_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace sidewarp::server::embedding {

// It copies short pieces through pinned memory on a stream of its own, so a lookup never shares the
// bus with it for more than microseconds. Its calls block. Not thread-safe.
class Staging {
 public:
  static absl::StatusOr<Staging> Create(kernels::Device& device);

  absl::Status Upload(std::byte* to, std::span<const std::byte> bytes);
  absl::Status Fill(std::span<std::byte> to, std::byte value);
  absl::Status Download(const std::byte* from, std::span<std::byte> into);

  // Host memory that kernels can use in place, until the next call.
  absl::StatusOr<std::byte*> Pinned(size_t bytes);

 private:
  absl::Status CopyAndWait(std::byte* to, const std::byte* from, size_t bytes);

  kernels::Device* device_ = nullptr;
  std::unique_ptr<kernels::Stream> stream_;
  kernels::Allocation memory_, registration_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_STAGING_H_
