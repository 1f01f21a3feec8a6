// The few functions of the CUDA driver that sharing memory needs. They are loaded when first used,
// so that the library builds and runs without CUDA.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_CUDA_DRIVER_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_CUDA_DRIVER_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace sidewarp::internal {

// One cudaMalloc allocation, and an event that orders other processes behind the work on it.
class CudaExport {
 public:
  // As in sidewarp.v1.CudaIpcMemory.
  struct Handles {
    std::string device_uuid = std::string(16, '\0');
    std::string memory = std::string(64, '\0');
    std::string event = std::string(64, '\0');
  };

  // Of the allocation that `device_pointer` points into.
  static absl::StatusOr<std::unique_ptr<CudaExport>> Of(void* device_pointer);
  CudaExport(const CudaExport&) = delete;
  CudaExport& operator=(const CudaExport&) = delete;
  ~CudaExport();

  std::span<std::byte> allocation() const { return allocation_; }
  const Handles& handles() const { return handles_; }

  // Records the event behind the work on `stream` and behind its previous recording, which a call
  // that has not been launched yet may still depend on. Not thread-safe.
  absl::Status Record(void* stream);

 private:
  CudaExport() = default;
  absl::Status Export(void* device_pointer);

  void* context_ = nullptr;
  void* event_ = nullptr;
  std::span<std::byte> allocation_;
  Handles handles_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_CUDA_DRIVER_H_
