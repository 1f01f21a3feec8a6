#include "client/cpp/remote/cuda_driver.h"

#include <dlfcn.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

// From cuda.h.
constexpr int kPointerAttributeContext = 1;
constexpr unsigned kEventDisableTiming = 2;
constexpr unsigned kEventInterprocess = 4;

// Calls the driver's function of that name, whose parameters must be of exactly these types.
// Handles and device addresses are all pointer-sized. Finding the function again each time is cheap
// next to the turns that two processes take on a GPU.
template <class... Arguments>
absl::Status Driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "GPU memory needs NVIDIA's driver, but no libcuda.so.1 with ", name, " can be loaded"));
  }
  const int code = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (code == 0) return absl::OkStatus();
  const char* text = nullptr;
  reinterpret_cast<int (*)(int, const char**)>(dlsym(library, "cuGetErrorString"))(code, &text);
  return absl::InvalidArgumentError(absl::StrCat(
      name, " failed (", text == nullptr ? "unknown error" : text,
      "); a shared tensor must be in live memory from cudaMalloc, with a stream of its context"));
}

absl::Status InContext(void* context, absl::FunctionRef<absl::Status()> work) {
  SW_RETURN_IF_ERROR(Driver("cuCtxPushCurrent_v2", context));
  absl::Status status = work();
  status.Update(Driver("cuCtxPopCurrent_v2", &context));
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaExport>> CudaExport::Of(void* device_pointer) {
  std::unique_ptr<CudaExport> exported(new CudaExport());
  SW_RETURN_IF_ERROR(Driver("cuPointerGetAttribute", &exported->context_, kPointerAttributeContext,
                            device_pointer));
  SW_RETURN_IF_ERROR(
      InContext(exported->context_, [&] { return exported->Export(device_pointer); }));
  return exported;
}

absl::Status CudaExport::Export(void* device_pointer) {
  int device = 0;
  SW_RETURN_IF_ERROR(Driver("cuCtxGetDevice", &device));
  SW_RETURN_IF_ERROR(Driver("cuDeviceGetUuid_v2", handles_.device_uuid.data(), device));
  std::byte* base = nullptr;
  size_t size = 0;
  SW_RETURN_IF_ERROR(Driver("cuMemGetAddressRange_v2", &base, &size, device_pointer));
  allocation_ = {base, size};
  SW_RETURN_IF_ERROR(Driver("cuIpcGetMemHandle", handles_.memory.data(), base));
  SW_RETURN_IF_ERROR(Driver("cuEventCreate", &event_, kEventDisableTiming | kEventInterprocess));
  return Driver("cuIpcGetEventHandle", handles_.event.data(), event_);
}

CudaExport::~CudaExport() {
  if (event_ != nullptr) Driver("cuEventDestroy_v2", event_).IgnoreError();
}

absl::Status CudaExport::Record(void* stream) {
  return InContext(context_, [&] {
    SW_RETURN_IF_ERROR(Driver("cuStreamWaitEvent", stream, event_, 0U));
    return Driver("cuEventRecord", event_, stream);
  });
}

}  // namespace sidewarp::internal
