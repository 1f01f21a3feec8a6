add_subdirectory(emulator)
add_subdirectory(runtime)
add_subdirectory(stand_in)

sidewarp_emulated_kernels(sidewarp_emulated_probes SOURCES probes.hip)
sidewarp_test(amd_kernel_test
  SOURCES emulator_test.cc
  LIBRARIES sidewarp_emulated_probes)
