sidewarp_library(sidewarp_cpu_attention
  SOURCES attend_block.cc attention.cc block.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy hwy::hwy_contrib)
