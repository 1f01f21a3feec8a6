# The host half of the kernels that are written once for all GPUs. Their device half is headers,
# which each backend compiles on its own primitives.
sidewarp_library(sidewarp_wave
  SOURCES lookup/planner.cc lookup/upkeep_planner.cc
  PUBLIC sidewarp_kernel_interface)
