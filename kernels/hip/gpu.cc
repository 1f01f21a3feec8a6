#include "kernels/hip/gpu.h"

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sidewarp/mutex.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

// One registration serves all GPUs. ROCm 6 takes a second of the same range without complaint and
// then loses one of the two, so their users are counted here.
class PinnedRanges {
 public:
  absl::Status Add(void* data, size_t bytes) {
    const MutexLock lock(mutex_);
    if (!users_.contains(data)) {
      SW_RETURN_IF_ERROR(ToStatus(
          Api().hipHostRegister(data, bytes, abi::kHostRegisterPortable | abi::kHostRegisterMapped),
          absl::StrCat("pinning ", bytes, " bytes of host memory")));
    }
    ++users_[data];
    return absl::OkStatus();
  }

  void Drop(void* data) {
    {
      const MutexLock lock(mutex_);
      if (--users_[data] > 0) return;
      users_.erase(data);
    }
    Api().hipHostUnregister(data);  // It waits for the device.
  }

 private:
  Mutex mutex_;
  absl::flat_hash_map<void*, int> users_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<Allocation> Gpu::Allocate(size_t bytes) const {
  SW_RETURN_IF_ERROR(MakeCurrent());
  void* data = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(Api().hipMalloc(&data, bytes),
                              absl::StrCat("allocating ", bytes, " bytes on the GPU")));
  return Allocation(data, bytes, [gpu = *this, data] {
    if (gpu.MakeCurrent().ok()) Api().hipFree(data);
  });
}

absl::StatusOr<Allocation> Gpu::AllocateFilled(size_t bytes, const void* contents) const {
  constexpr char kWhat[] = "filling memory on the GPU";
  SW_ASSIGN_OR_RETURN(Allocation memory, Allocate(bytes));
  SW_RETURN_IF_ERROR(ToStatus(
      contents == nullptr
          ? Api().hipMemsetAsync(memory.data(), 0, bytes, nullptr)
          : Api().hipMemcpyAsync(memory.data(), contents, bytes, abi::CopyKind::kDefault, nullptr),
      kWhat));
  SW_RETURN_IF_ERROR(ToStatus(Api().hipStreamSynchronize(nullptr), kWhat));
  return memory;
}

absl::StatusOr<Allocation> Gpu::RegisterHostMemory(void* data, size_t bytes) const {
  static absl::NoDestructor<PinnedRanges> pinned;
  SW_RETURN_IF_ERROR(MakeCurrent());
  SW_RETURN_IF_ERROR(pinned->Add(data, bytes));
  Allocation registration(data, bytes, [data] { pinned->Drop(data); });
  // No property of the device tells this: it depends on the driver.
  void* on_device = nullptr;
  SW_RETURN_IF_ERROR(
      ToStatus(Api().hipHostGetDevicePointer(&on_device, data, 0), "hipHostGetDevicePointer"));
  if (on_device != data) {
    return absl::FailedPreconditionError(
        "the GPU sees pinned host memory at other addresses than the host does; Sidewarp needs an "
        "amdgpu driver with shared virtual memory (CONFIG_HSA_AMD_SVM), and HSA_USE_SVM not 0");
  }
  return registration;
}

}  // namespace sidewarp::kernels::hip
