add_subdirectory(emulator)
add_subdirectory(stand_in)

sidewarp_emulated_kernels(sidewarp_amd_emulated_attention
  SOURCES ${PROJECT_SOURCE_DIR}/kernels/hip/attention/kernels.hip)
sidewarp_emulated_kernels(sidewarp_emulated_probes SOURCES matmul.hip probes.hip)
sidewarp_test(amd_kernel_test
  SOURCES attention_test.cc emulator_test.cc tiles_test.cc
  LIBRARIES sidewarp_attention_cases sidewarp_cpu sidewarp_amd_emulated_attention
            sidewarp_emulated_probes sidewarp_hip_attention)

sidewarp_hip_kernels(matmul SOURCE matmul.hip)
add_subdirectory(code)
