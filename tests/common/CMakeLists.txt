add_executable(common_test narrow_float_test.cc shape_test.cc)
target_link_libraries(common_test PRIVATE sidewarp_common GTest::gtest_main)
set_target_properties(common_test
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
gtest_discover_tests(common_test DISCOVERY_MODE PRE_TEST)

sidewarp_test(formats_test SOURCES npy_test.cc safetensors_test.cc LIBRARIES sidewarp_formats)
