option(SIDEWARP_BOUNDED_WAITS "Make the Hopper kernel trap where a wrong barrier would hang it" OFF)

sidewarp_library(sidewarp_hopper
  SOURCES attention.cc kernel.cu launcher.cc limits.cc planner.cc tensor_map.cc
  PUBLIC sidewarp_cuda_runtime)
# wgmma and setmaxnreg exist on this architecture alone.
set_target_properties(sidewarp_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
if(SIDEWARP_BOUNDED_WAITS)
  target_compile_definitions(sidewarp_hopper PRIVATE SIDEWARP_BOUNDED_WAITS)
endif()
