add_subdirectory(attention)
add_subdirectory(lookup)

sidewarp_library(sidewarp_cpu
  SOURCES cpu_device.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_cpu_attention sidewarp_cpu_lookup hwy::hwy hwy::hwy_contrib)
