sidewarp_library(sidewarp_cpu_update
  SOURCES sort_terms.cc step_row.cc table_rows.cc update.cc
  PUBLIC sidewarp_kernel_interface hwy::hwy sidewarp_cpu_threads)
# Highway includes it once for each target.
set_source_files_properties(step_row.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS -fno-trapping-math)  # Or the rounding, which tests for NaN, stays scalar.
