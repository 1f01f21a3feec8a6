sidewarp_library(sidewarp_cpu_lookup
  SOURCES lookup.cc pool_bags.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy hwy::hwy_contrib)
