# An object library, since nothing but the sanitizers' runtimes refers to it.
add_library(sidewarp_sanitizer_options OBJECT sanitizer_options.cc)

sidewarp_library(sidewarp_device_test
  SOURCES device_test.cc
  PUBLIC sidewarp_kernels GTest::gtest
  PRIVATE sidewarp_emulator)

sidewarp_library(sidewarp_test_services
  SOURCES fake_gpu.cc raw_lane.cc test_services.cc
  PUBLIC sidewarp_transport
  PRIVATE sidewarp_kernels)
target_compile_options(sidewarp_test_services PRIVATE -O1)
