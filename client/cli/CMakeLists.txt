# Shared with the demo and the tests.
sidewarp_library(sidewarp_reference SOURCES reference.cc PUBLIC sidewarp_client_core)

# Objects, because a library would lose the files that nothing calls and that register themselves.
add_library(sidewarp_cli_arguments OBJECT
  arguments/attention.cc arguments/bench.cc arguments/command_line.cc arguments/lookup.cc
  arguments/main.cc arguments/models.cc arguments/top.cc)
target_link_libraries(sidewarp_cli_arguments PRIVATE
  sidewarp_client_core absl::log_initialize CLI11::CLI11)
target_compile_definitions(sidewarp_cli_arguments PRIVATE SIDEWARP_VERSION="${PROJECT_VERSION}")
# Optimising the argument parser would take several times as long as all the rest.
target_compile_options(sidewarp_cli_arguments PRIVATE -O0)

add_executable(sidewarp_cli
  bench_decode.cc bench_loops.cc bench_probes.cc bench_runner.cc commands.cc model_commands.cc model_text.cc
  scrape.cc screen.cc tensor_io.cc text_table.cc top.cc top_page.cc)
target_link_libraries(sidewarp_cli PRIVATE
  sidewarp_cli_arguments sidewarp_client sidewarp_formats sidewarp_reference)
set_target_properties(sidewarp_cli PROPERTIES OUTPUT_NAME sidewarp)
