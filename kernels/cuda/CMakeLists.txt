# The static runtime loads the driver when it is first used, so the server starts without one.
sidewarp_library(sidewarp_cuda_runtime
  SOURCES plan_upload.cu runtime.cc
  PUBLIC sidewarp_kernel_interface CUDA::cudart_static)

add_subdirectory(hopper)
add_subdirectory(lookup)
add_subdirectory(update)

sidewarp_library(sidewarp_cuda
  SOURCES cuda_device.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_cuda_runtime sidewarp_hopper sidewarp_cuda_lookup sidewarp_cuda_mma
          sidewarp_cuda_update)
