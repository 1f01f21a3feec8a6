# A library, so that the reference and the copying are optimised.
sidewarp_library(sidewarp_attention_cases
  SOURCES attention_case.cc placement.cc random_case.cc reference.cc
  PUBLIC sidewarp_kernel_interface)

# Under compute-sanitizer, run it with --gtest_filter='*Quick*/cuda'.
add_executable(attention_kernel_test
  attention_test.cc cpu_test.cc large_test.cc quick_test.cc random_test.cc)
target_link_libraries(attention_kernel_test
  PRIVATE sidewarp_attention_cases sidewarp_device_test hwy::hwy GTest::gtest_main)
target_compile_options(attention_kernel_test PRIVATE -O1)
set_target_properties(attention_kernel_test
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
gtest_discover_tests(attention_kernel_test DISCOVERY_MODE PRE_TEST)
