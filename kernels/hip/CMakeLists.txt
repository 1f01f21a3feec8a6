sidewarp_library(sidewarp_hip_runtime
  SOURCES gpu.cc library.cc
  PUBLIC sidewarp_kernel_interface
  PRIVATE ${CMAKE_DL_LIBS})
