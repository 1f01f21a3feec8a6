// Launches a kernel with only the start of its argument. Each KB of it delays the kernel by 0.1 to
// 0.3 microseconds, and the runtime would always send all.
#ifndef SIDEWARP_KERNELS_CUDA_DRIVER_LAUNCH_H_
#define SIDEWARP_KERNELS_CUDA_DRIVER_LAUNCH_H_

#include <cstddef>
#include <string_view>

#include "kernels/cuda/driver.h"

namespace sidewarp::kernels::cuda {

class DriverLaunch {
 public:
  static absl::StatusOr<DriverLaunch> Create() {
    DriverLaunch launch;
    SW_ASSIGN_OR_RETURN(launch.function_,
                        FindDriverFunction<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx"));
    return launch;
  }

  // The kernel must not read `argument` beyond `used_bytes`. `what` names the step in an error.
  template <class Argument>
  absl::Status operator()(const CUlaunchConfig& config, CUfunction kernel, const Argument& argument,
                          size_t used_bytes, std::string_view what) const {
    const auto launch = [&](size_t bytes) {
      void* buffer[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<Argument*>(&argument),
                        CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
      return function_(&config, kernel, nullptr, buffer);
    };
    // The manual neither promises nor forbids a short buffer.
    if (launch(used_bytes) == CUDA_SUCCESS) return absl::OkStatus();
    // The runtime numbers its errors as the driver does.
    return ToStatus(static_cast<cudaError_t>(launch(sizeof argument)), what);
  }

 private:
  decltype(&cuLaunchKernelEx) function_ = nullptr;
};

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_DRIVER_LAUNCH_H_
