# Highway compiles a kernel once for each target. AVX-512, AVX2 and a baseline for each
# architecture cover what matters, and all have vectors of a size that is known at compile time.
add_compile_definitions(
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")

sidewarp_library(sidewarp_cpu_threads SOURCES thread_pool.cc PUBLIC sidewarp_common)

add_subdirectory(attention)
add_subdirectory(lookup)
add_subdirectory(update)

sidewarp_library(sidewarp_cpu
  SOURCES cpu_device.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_cpu_attention sidewarp_cpu_lookup sidewarp_cpu_update hwy::hwy sidewarp_cpu_threads)
