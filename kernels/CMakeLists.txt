sidewarp_library(sidewarp_kernel_interface
  SOURCES allocation.cc attention_planning.cc blocking_runner.cc key_map.cc page_layout.cc
          plan_buffer.cc row_cache.cc row_codec.cc self_check.cc table_rows.cc update_layout.cc
  PUBLIC sidewarp_common)

add_subdirectory(cpu)
add_subdirectory(cuda/mma)
add_subdirectory(self_test)
add_subdirectory(wave)
add_subdirectory(wave/update)

sidewarp_library(sidewarp_kernels
  SOURCES open_device.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_cpu)

if(SIDEWARP_CUDA)
  add_subdirectory(cuda)
  target_link_libraries(sidewarp_kernels PRIVATE sidewarp_cuda)
  set_property(SOURCE open_device.cc APPEND PROPERTY COMPILE_DEFINITIONS SIDEWARP_CUDA)
endif()

if(SIDEWARP_HIP)
  add_subdirectory(hip)
  target_link_libraries(sidewarp_kernels PRIVATE sidewarp_hip)
  set_property(SOURCE open_device.cc APPEND PROPERTY COMPILE_DEFINITIONS SIDEWARP_HIP)
endif()
