# A libamdhip64 whose GPUs are the emulator. SIDEWARP_HIP_LIBRARY makes the server load it.
set(kernels ${PROJECT_SOURCE_DIR}/kernels/hip)
sidewarp_emulated_kernels(sidewarp_amd_emulated_embedding SOURCES
  ${kernels}/embedding/lookup.hip ${kernels}/embedding/update.hip read_words.hip)

add_library(hip_stand_in MODULE
  address_space.cc code_object.cc device_calls.cc module_calls.cc stream_calls.cc)
target_compile_options(hip_stand_in PRIVATE -O1)
target_link_libraries(hip_stand_in PRIVATE
  sidewarp_amd_emulator sidewarp_amd_emulated_attention sidewarp_amd_emulated_embedding
  absl::synchronization)
# A lane calls the emulator for every instruction, which must not go through the PLT.
target_link_options(hip_stand_in PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined)

sidewarp_hip_kernels(read_words SOURCE read_words.hip)
sidewarp_test(hip_stand_in_test
  SOURCES stand_in_test.cc
  LIBRARIES sidewarp_device_test sidewarp_hip_runtime sidewarp_read_words_code)
