sidewarp_library(sidewarp_cpu_attention
  SOURCES attend_block.cc attention.cc block.cc pages.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy sidewarp_cpu_threads)
# Highway includes it once for each target.
set_source_files_properties(attend_block.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
