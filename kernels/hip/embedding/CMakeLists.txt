# clang would call the larger lambdas, and keep what they capture in scratch memory.
sidewarp_hip_kernels(lookup SOURCE lookup.hip
  FLAGS -mllvm=-amdgpu-function-calls=false -mllvm=-amdgpu-early-inline-all)
sidewarp_hip_kernels(update SOURCE update.hip)

sidewarp_library(sidewarp_hip_embedding
  SOURCES backends.cc
  PUBLIC sidewarp_hip_runtime sidewarp_wave_update
  PRIVATE sidewarp_lookup_code sidewarp_update_code sidewarp_wave)
