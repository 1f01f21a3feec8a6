// A processor that runs Sidewarp's ops, with its memory and streams.
#ifndef SIDEWARP_KERNELS_DEVICE_H_
#define SIDEWARP_KERNELS_DEVICE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/attention.h"
#include "kernels/lookup.h"
#include "kernels/paged_attention.h"
#include "kernels/stream.h"
#include "kernels/table_rows.h"
#include "kernels/update.h"

namespace sidewarp::kernels {

struct DeviceInfo {
  std::string model;    // "NVIDIA H100 80GB HBM3"
  std::string backend;  // "hopper", "cuda", "hip" or "cpu"
  std::string reason;   // Why that backend.
  std::string uuid;     // A GPU's 16 bytes. Empty for the CPU.
  // True if device memory is host memory, so that nothing needs copying.
  bool is_host = false;
  size_t free_memory_bytes = 0;  // When the device was opened.
  // Roughly what the kernels reach. They price work against each other and promise nothing.
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

// Another process's device memory, and the event that it records behind its work on it.
struct ImportedMemory {
  Allocation memory;
  std::unique_ptr<Event> event;
};

// Thread-safe. It must outlive everything that it hands out.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // Device memory, aligned to 256 bytes. Slow, and freeing it may wait for running work.
  virtual absl::StatusOr<Allocation> Allocate(size_t bytes) = 0;

  // Pins page-aligned host memory, until the result is dropped, so that every device of this
  // vendor can copy from it quickly and use it in place at the same address.
  virtual absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) = 0;

  // Opens the vendor's interprocess handles. Slow.
  virtual absl::StatusOr<ImportedMemory> Import(std::string_view /*memory_handle*/,
                                                std::string_view /*event_handle*/) {
    return absl::InvalidArgumentError("this device cannot use another process's memory");
  }

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent(Event::Kind kind) = 0;

  virtual AttentionKernel& attention() = 0;
  virtual PagedAttentionKernel& paged_attention() = 0;
  virtual LookupKernel& lookup() = 0;
  virtual UpdateKernel& update() = 0;
  virtual RowsKernel& rows() = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_DEVICE_H_
