sidewarp_library(sidewarp_hopper
  SOURCES attention.cc
  PUBLIC sidewarp_cuda_runtime)
