#include "server/transport/buffer_registry.h"

#include <sys/random.h>

#include "absl/log/check.h"
#include "server/base/errors.h"

namespace sidewarp::server {

BufferRegistry::Listing::Listing(BufferRegistry& registry, std::shared_ptr<Buffer> buffer)
    : registry_(registry), buffer_(std::move(buffer)) {
  const MutexLock lock(registry_.mutex_);
  while (id_ == 0 || !registry_.buffers_.try_emplace(id_, buffer_).second) {
    PCHECK(getrandom(&id_, sizeof id_, 0) == sizeof id_);
  }
}

BufferRegistry::Listing::~Listing() {
  const MutexLock lock(registry_.mutex_);
  registry_.buffers_.erase(id_);
}

absl::StatusOr<std::shared_ptr<Buffer>> BufferRegistry::Find(uint64_t id) const {
  const MutexLock lock(mutex_);
  const auto found = buffers_.find(id);
  if (found != buffers_.end()) return found->second;
  return absl::NotFoundError(
      absl::StrCat("buffer ", id, " is not held: it was given back, or the server has restarted"));
}

absl::StatusOr<BufferRange> RangeOf(std::shared_ptr<Buffer> buffer, uint64_t offset,
                                    uint64_t size) {
  const size_t limit = buffer->bytes().size();
  if (offset > limit || size > limit - offset) {
    return Invalid("offset ", offset, " and size ", size, " reach outside the buffer's ", limit,
                   " bytes");
  }
  return BufferRange{std::move(buffer), offset, size};
}

}  // namespace sidewarp::server
