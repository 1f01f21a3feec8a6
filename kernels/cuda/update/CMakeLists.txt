sidewarp_library(sidewarp_cuda_update
  SOURCES sort.cu update.cu
  PUBLIC sidewarp_cuda_runtime sidewarp_wave_update)
# CUB is slow to compile and seldom changes.
set_source_files_properties(sort.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
