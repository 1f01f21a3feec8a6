sidewarp_hip_kernels(sort SOURCE sort.hip)

sidewarp_library(sidewarp_hip_sort
  SOURCES sort.cc
  PUBLIC sidewarp_kernel_interface sidewarp_sort_code)
