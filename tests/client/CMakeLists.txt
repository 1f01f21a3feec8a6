sidewarp_library(sidewarp_client_test_support
  SOURCES calls.cc server_process.cc
  PUBLIC sidewarp_reference GTest::gmock)
target_compile_definitions(sidewarp_client_test_support
  PRIVATE SIDEWARP_DEFAULT_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# Compiled once, and instantiated by two programs.
add_library(sidewarp_any_transport_tests OBJECT any_transport_tests.cc kv_cache_tests.cc)
target_link_libraries(sidewarp_any_transport_tests PUBLIC sidewarp_client_test_support)
target_compile_options(sidewarp_any_transport_tests PRIVATE -O0)

sidewarp_test(client_lane_test SANITIZED SOURCES lane_test.cc LIBRARIES sidewarp_any_transport_tests)
sidewarp_test(client_test
  SOURCES client_test.cc embedding_test.cc merge_test.cc replicas_test.cc shards_test.cc
  LIBRARIES sidewarp_any_transport_tests sidewarp_client)
target_compile_options(client_test PRIVATE -O0)

if(SIDEWARP_CUDA)
  target_sources(client_test PRIVATE gpu_memory_test.cc)
  target_link_libraries(client_test PRIVATE CUDA::cudart_static)
endif()

# A program built without the sanitizer could not link the installed libraries.
if(NOT SIDEWARP_SANITIZE)
  sidewarp_test(client_package_test SOURCES package_test.cc LIBRARIES sidewarp_client_test_support)
  add_dependencies(client_package_test sidewarp_cli)
  target_compile_definitions(client_package_test PRIVATE
    CMAKE="${CMAKE_COMMAND}"
    GENERATOR="${CMAKE_GENERATOR}"
    COMPILER="${CMAKE_CXX_COMPILER}"
    BUILD_DIR="${PROJECT_BINARY_DIR}"
    CONSUMER_DIR="${CMAKE_CURRENT_SOURCE_DIR}/consumer")
endif()
