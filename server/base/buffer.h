// Memory that outlasts calls, and that a client addresses by offset.
#ifndef SIDEWARP_SERVER_BASE_BUFFER_H_
#define SIDEWARP_SERVER_BASE_BUFFER_H_

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"

namespace sidewarp::server {

// Either host memory that every device can use, or memory on one GPU. The client may change the
// bytes at any moment, so copy whatever must stay as it was checked. Thread-safe.
class Buffer {
 public:
  virtual ~Buffer() = default;

  virtual std::span<std::byte> bytes() const = 0;

  // The UUID of the GPU that holds it. Empty for host memory.
  virtual std::string_view gpu() const { return {}; }

  // False while the client's own device work on it is still running.
  virtual bool Ready() { return true; }

  // Copies to the host from wherever the memory is.
  virtual absl::Status Read(size_t offset, std::span<std::byte> into) {
    std::memcpy(into.data(), &bytes()[offset], into.size());
    return absl::OkStatus();
  }

  // Called before a range is read and after one is written, so that recycled memory can be zeroed
  // only where that would show.
  virtual void WillRead(size_t /*offset*/, size_t /*size*/) {}
  virtual void Wrote(size_t /*offset*/, size_t /*size*/) {}
};

// Lies within its buffer, and keeps it alive.
struct BufferRange {
  std::shared_ptr<Buffer> buffer;
  size_t offset = 0;
  size_t size = 0;

  std::byte* data() const { return buffer->bytes().data() + offset; }
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_BUFFER_H_
