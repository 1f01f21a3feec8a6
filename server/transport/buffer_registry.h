// The buffers that placements can name.
#ifndef SIDEWARP_SERVER_TRANSPORT_BUFFER_REGISTRY_H_
#define SIDEWARP_SERVER_TRANSPORT_BUFFER_REGISTRY_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/base/buffer.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// Ids are random, so that only a client that was told one can use it. Thread-safe.
class BufferRegistry {
 public:
  // Keeps a buffer listed. Calls that already use the buffer keep it alive beyond that.
  class Listing {
   public:
    Listing(BufferRegistry& registry, std::shared_ptr<Buffer> buffer);
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing();

    uint64_t id() const { return id_; }

   private:
    BufferRegistry& registry_;
    const std::shared_ptr<Buffer> buffer_;
    uint64_t id_ = 0;
  };

  absl::StatusOr<std::shared_ptr<Buffer>> Find(uint64_t id) const;

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Buffer>> buffers_ ABSL_GUARDED_BY(mutex_);
};

// Checks that the range lies within `buffer`.
absl::StatusOr<BufferRange> RangeOf(std::shared_ptr<Buffer> buffer, uint64_t offset, uint64_t size);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_BUFFER_REGISTRY_H_
