sidewarp_library(sidewarp_wave_update
  SOURCES planner.cc
  PUBLIC sidewarp_kernel_interface)
