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
  if(SIDEWARP_EVERY_GPU)
    # Ada converts float8 in one instruction, and a Blackwell's driver would need many seconds to
    # compile this much PTX. Blackwell's code comes from Hopper's PTX, which spares the front end.
    set_property(TARGET sidewarp_cuda_mma APPEND PROPERTY CUDA_ARCHITECTURES 89-real)
    target_compile_options(sidewarp_cuda_mma PRIVATE
      --generate-code=arch=compute_90,code=sm_100 --generate-code=arch=compute_90,code=sm_120)
  endif()
endif()
