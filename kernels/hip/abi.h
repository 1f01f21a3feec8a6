// The part of libamdhip64's binary interface that Sidewarp uses, the same in ROCm 6 and 7.
#ifndef SIDEWARP_KERNELS_HIP_ABI_H_
#define SIDEWARP_KERNELS_HIP_ABI_H_

#include <cstddef>

namespace sidewarp::kernels::hip::abi {

enum class Error : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidConfiguration = 9,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kNoBinaryForGpu = 209,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kHostMemoryAlreadyRegistered = 712,
  kHostMemoryNotRegistered = 713,
  kLaunchFailure = 719,
};

// Known by their addresses alone.
struct Stream;
struct Event;
struct Module;
struct Function;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostRegisterPortable = 1;
inline constexpr unsigned kHostRegisterMapped = 2;

enum class CopyKind : int { kDefault = 4 };  // The runtime tells by the addresses.

// A launch's `extra` is {kPointer, arguments, kSize, &size, kEnd}.
enum class LaunchKey : size_t { kPointer = 1, kSize = 2, kEnd = 3 };

// hipDeviceProp_tR0600.
struct DeviceProperties {
  char name[256];
  char uuid[16];
  std::byte unused_0[116];
  int compute_units;
  std::byte unused_1[768];
  char architecture[256];  // "gfx942:sramecc+:xnack-"
  size_t unused_2[7];
};
static_assert(sizeof(DeviceProperties) == 1472);

// Calls X(result, name, parameters) for each function.
#define SW_HIP_FUNCTIONS(X)                                                                  \
  X(const char*, hipGetErrorString, (Error error))                                           \
  X(Error, hipGetDeviceCount, (int* count))                                                  \
  X(Error, hipGetDevicePropertiesR0600, (DeviceProperties * properties, int device))         \
  X(Error, hipSetDevice, (int device))                                                       \
  X(Error, hipMemGetInfo, (size_t* free, size_t* total))                                     \
  X(Error, hipMalloc, (void** data, size_t bytes))                                           \
  X(Error, hipFree, (void* data))                                                            \
  X(Error, hipHostRegister, (void* data, size_t bytes, unsigned flags))                      \
  X(Error, hipHostUnregister, (void* data))                                                  \
  X(Error, hipHostGetDevicePointer, (void** on_device, void* on_host, unsigned flags))       \
  X(Error, hipMemsetAsync, (void* to, int byte, size_t bytes, Stream* stream))               \
  X(Error, hipMemcpyAsync,                                                                   \
    (void* to, const void* from, size_t bytes, CopyKind kind, Stream* stream))               \
  X(Error, hipMemcpy2DAsync,                                                                 \
    (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes,       \
     size_t rows, CopyKind kind, Stream* stream))                                            \
  X(Error, hipStreamCreateWithFlags, (Stream * *stream, unsigned flags))                     \
  X(Error, hipStreamDestroy, (Stream * stream))                                              \
  X(Error, hipStreamSynchronize, (Stream * stream))                                          \
  X(Error, hipStreamWaitEvent, (Stream * stream, Event * event, unsigned flags))             \
  X(Error, hipEventCreateWithFlags, (Event * *event, unsigned flags))                        \
  X(Error, hipEventDestroy, (Event * event))                                                 \
  X(Error, hipEventRecord, (Event * event, Stream * stream))                                 \
  X(Error, hipEventQuery, (Event * event))                                                   \
  X(Error, hipEventElapsedTime, (float* milliseconds, Event* start, Event* stop))            \
  X(Error, hipModuleLoadData, (Module * *module, const void* image))                         \
  X(Error, hipModuleUnload, (Module * module))                                               \
  X(Error, hipModuleGetFunction, (Function * *function, Module * module, const char* name))  \
  X(Error, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor,                               \
    (int* blocks, Function* function, int threads, size_t dynamic_lds_bytes))                \
  X(Error, hipModuleLaunchKernel,                                                            \
    (Function * function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,           \
     unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned dynamic_lds_bytes, \
     Stream* stream, void** parameters, void** extra))

struct Functions {
#define SW_HIP_MEMBER(result, name, parameters) \
  result(*name) parameters = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SW_HIP_FUNCTIONS(SW_HIP_MEMBER)
#undef SW_HIP_MEMBER
};

}  // namespace sidewarp::kernels::hip::abi

#endif  // SIDEWARP_KERNELS_HIP_ABI_H_
