sidewarp_library(sidewarp_cuda_update
  SOURCES update.cu
  PUBLIC sidewarp_cuda_runtime sidewarp_wave_update)
