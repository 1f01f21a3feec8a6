sidewarp_library(sidewarp_base
  SOURCES arena.cc budget.cc errors.cc host_port.cc listen_errors.cc profiler_range.cc tensor.cc
  PUBLIC sidewarp_common absl::btree
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(sidewarp_base SYSTEM PRIVATE ${SIDEWARP_NVTX_INCLUDE})
