sidewarp_library(sidewarp_hip_runtime
  SOURCES gpu.cc library.cc module.cc streams.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(attention)
add_subdirectory(embedding)

sidewarp_library(sidewarp_hip
  SOURCES hip_device.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE sidewarp_attention_code sidewarp_hip_attention sidewarp_hip_embedding sidewarp_hip_runtime)
