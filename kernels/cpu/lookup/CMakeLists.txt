sidewarp_library(sidewarp_cpu_lookup
  SOURCES lookup.cc pool_bags.cc row_window.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy sidewarp_cpu_threads)
# Highway includes it once for each target.
set_source_files_properties(pool_bags.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
