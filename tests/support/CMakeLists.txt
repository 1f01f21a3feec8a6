sidewarp_library(sidewarp_device_test
  SOURCES device_test.cc
  PUBLIC sidewarp_kernels GTest::gtest)
