// Ordered work on a device, and marks within it.
#ifndef SIDEWARP_KERNELS_STREAM_H_
#define SIDEWARP_KERNELS_STREAM_H_

#include <chrono>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels {

// A point in a stream. Recording it again moves it.
class Event {
 public:
  // A timed event costs the device a microsecond or two more than a plain one.
  enum class Kind { kPlain, kTimed };

  virtual ~Event() = default;

  // Whether all work before the last recording is done, its writes visible to the host.
  virtual absl::StatusOr<bool> Reached() = 0;

  // REQUIRES: both events are timed, belong to one device and have been reached.
  virtual absl::StatusOr<std::chrono::nanoseconds> Since(const Event& earlier) const = 0;
};

// Work runs in the order given. A GPU's calls return at once; the CPU's do the work first.
// One thread at a time may use a stream.
class Stream {
 public:
  virtual ~Stream() = default;

  // Either side may be host or device memory.
  virtual absl::Status Copy(void* to, const void* from, size_t bytes) = 0;
  // Copies `rows` rows of `row_bytes` each. A pitch is the distance from one row to the next.
  // REQUIRES: both pitches are at least row_bytes and below 2^31.
  virtual absl::Status CopyRows(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                size_t row_bytes, size_t rows) {
    for (size_t row = 0; row < rows; ++row) {
      SW_RETURN_IF_ERROR(Copy(static_cast<std::byte*>(to) + row * to_pitch,
                              static_cast<const std::byte*>(from) + row * from_pitch, row_bytes));
    }
    return absl::OkStatus();
  }
  virtual absl::Status Record(Event& event) = 0;
  // Holds back this stream's later work until `event` is reached.
  virtual absl::Status Wait(const Event& event) = 0;
  // Blocks until all work given so far is done.
  virtual absl::Status Synchronize() = 0;

  // The vendor's handle, for that vendor's kernels. Null on the CPU.
  virtual void* native_handle() const = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_STREAM_H_
