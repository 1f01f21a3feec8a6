# The host half needs no CUDA, so that the tests can run it on their emulator in any build.
sidewarp_library(sidewarp_mma
  SOURCES kernels.cc planner.cc
  PUBLIC sidewarp_kernel_interface)

if(SIDEWARP_CUDA)
  sidewarp_library(sidewarp_cuda_mma
    SOURCES backend.cu
    PUBLIC sidewarp_mma sidewarp_cuda_runtime)
  # Without -lineinfo, which would more than double the time that this takes to compile.
  set_target_properties(sidewarp_cuda_mma PROPERTIES COMPILE_OPTIONS --expt-relaxed-constexpr)
endif()
