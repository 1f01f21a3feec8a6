sidewarp_library(sidewarp_cuda_lookup
  SOURCES lookup.cu
  PUBLIC sidewarp_cuda_runtime
  PRIVATE sidewarp_wave)
