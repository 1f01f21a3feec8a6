#include "server/transport/grpc/open_streams.h"

#include <vector>

namespace sidewarp::server {

// Streams are called, and destroyed, outside the lock.

void OpenStreams::Add(const std::shared_ptr<Stream>& stream) {
  {
    const MutexLock lock(mutex_);
    streams_.emplace(stream.get(), stream);
    if (!draining_) return;
  }
  stream->Drain();
}

void OpenStreams::Remove(const Stream* stream) {
  std::shared_ptr<Stream> last;
  const MutexLock lock(mutex_);
  last = std::move(streams_.extract(stream).mapped());
}

void OpenStreams::DrainAll() {
  std::vector<std::shared_ptr<Stream>> streams;
  {
    const MutexLock lock(mutex_);
    draining_ = true;
    for (const auto& [address, stream] : streams_) streams.push_back(stream);
  }
  for (const auto& stream : streams) stream->Drain();
}

}  // namespace sidewarp::server
