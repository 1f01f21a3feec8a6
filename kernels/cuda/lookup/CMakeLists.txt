sidewarp_library(sidewarp_cuda_lookup
  SOURCES lookup.cc
  PUBLIC sidewarp_cuda_runtime)
