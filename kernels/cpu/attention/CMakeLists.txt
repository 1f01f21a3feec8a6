sidewarp_library(sidewarp_cpu_attention
  SOURCES attention.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy hwy::hwy_contrib)
