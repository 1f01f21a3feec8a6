sidewarp_library(sidewarp_emulator
  SOURCES device.cc grid.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_mma)
# A fortified longjmp refuses to change stacks, and kernels read memory as whatever type suits them.
target_compile_options(sidewarp_emulator PRIVATE
  -O2 -U_FORTIFY_SOURCE -fcf-protection=none -fno-strict-aliasing -Wno-unknown-pragmas)
