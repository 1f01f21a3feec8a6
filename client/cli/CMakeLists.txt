# Shared with the demo and the tests.
sidewarp_library(sidewarp_reference SOURCES reference.cc PUBLIC sidewarp_client_core)

add_executable(sidewarp_cli
  bench_decode.cc bench_probes.cc bench_runner.cc commands.cc main.cc model_commands.cc
  model_text.cc tensor_io.cc)
target_link_libraries(sidewarp_cli PRIVATE
  sidewarp_client sidewarp_formats sidewarp_reference absl::log_initialize CLI11::CLI11)
set_target_properties(sidewarp_cli PROPERTIES OUTPUT_NAME sidewarp)
# Optimising the argument parser would take several times as long as all the rest.
set_source_files_properties(main.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS SIDEWARP_VERSION="${PROJECT_VERSION}")
