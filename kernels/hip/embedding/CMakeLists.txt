sidewarp_hip_kernels(lookup SOURCE lookup.hip)
sidewarp_hip_kernels(update SOURCE update.hip)

sidewarp_library(sidewarp_hip_embedding
  SOURCES backends.cc
  PUBLIC sidewarp_hip_runtime sidewarp_wave_update
  PRIVATE sidewarp_lookup_code sidewarp_update_code sidewarp_wave)
