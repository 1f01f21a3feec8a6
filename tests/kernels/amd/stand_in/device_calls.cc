// The stand-in's calls about devices and their memory.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tests/kernels/amd/stand_in/machine.h"

namespace sidewarp::kernels::hip::abi {

using testing::stand_in::Machine;
using testing::stand_in::TheMachine;

namespace {

bool IsDevice(int device) { return device >= 0 && device < std::ssize(TheMachine().gpus); }

}  // namespace

const char* hipGetErrorString(Error error) {
  thread_local char text[32];
  absl::SNPrintF(text, sizeof text, "HIP error %d", static_cast<int>(error));
  return text;
}

Error hipGetDeviceCount(int* count) {
  *count = static_cast<int>(TheMachine().gpus.size());
  return *count == 0 ? Error::kNoDevice : Error::kSuccess;
}

Error hipGetDevicePropertiesR0600(DeviceProperties* properties, int device) {
  if (!IsDevice(device)) return Error::kInvalidDevice;
  *properties = {.name = "Emulated AMD GPU",
                 .compute_units = testing::stand_in::Gpu::kComputeUnits};
  absl::SNPrintF(properties->uuid, sizeof properties->uuid, "emulated-%d", device);
  absl::SNPrintF(properties->architecture, sizeof properties->architecture, "%s:sramecc+:xnack-",
                 TheMachine().gpus[device].architecture);
  return Error::kSuccess;
}

Error hipSetDevice(int device) {
  if (!IsDevice(device)) return Error::kInvalidDevice;
  Machine::current = device;
  return Error::kSuccess;
}

Error hipMemGetInfo(size_t* free, size_t* total) {
  *free = TheMachine().memory.FreeBytes(Machine::current);
  // As if other programs held the rest.
  const char* const most = std::getenv("SIDEWARP_STAND_IN_FREE_BYTES");
  if (size_t bytes = 0; most != nullptr && absl::SimpleAtoi(most, &bytes))
    *free = std::min(*free, bytes);
  *total = testing::stand_in::AddressSpace::kDeviceBytes;
  return Error::kSuccess;
}

Error hipMalloc(void** data, size_t bytes) {
  return TheMachine().memory.Allocate(Machine::current, bytes, data);
}

Error hipFree(void* data) {
  TheMachine().FinishAllStreams();
  return TheMachine().memory.Free(data);
}

Error hipHostRegister(void* data, size_t bytes, unsigned flags) {
  return flags > 15 ? Error::kInvalidValue : TheMachine().memory.Register(data, bytes);
}

Error hipHostUnregister(void* data) {
  TheMachine().FinishAllStreams();
  return TheMachine().memory.Unregister(data);
}

Error hipHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  if (flags != 0 || !TheMachine().memory.Find(on_host)) return Error::kInvalidValue;
  const char* const use_svm = std::getenv("HSA_USE_SVM");
  const bool moved = use_svm != nullptr && std::strcmp(use_svm, "0") == 0;
  *on_device = static_cast<char*>(on_host) + (moved ? ptrdiff_t{1} << 40 : 0);
  return Error::kSuccess;
}

}  // namespace sidewarp::kernels::hip::abi
