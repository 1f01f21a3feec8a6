sidewarp_hip_kernels(attention SOURCE kernels.hip)

# The host half needs no GPU, so that the tests can run it on their emulator.
sidewarp_library(sidewarp_hip_attention
  SOURCES attention.cc planner.cc
  PUBLIC sidewarp_kernel_interface)
