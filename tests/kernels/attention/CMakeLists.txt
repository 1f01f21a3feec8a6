# A library, so that the reference and the copying are optimised.
sidewarp_library(sidewarp_attention_cases
  SOURCES attention_case.cc comparisons.cc placement.cc random_case.cc reference.cc
  PUBLIC sidewarp_kernel_interface GTest::gtest)

# Under compute-sanitizer, run it with --gtest_filter='*Quick*/cuda'.
sidewarp_test(attention_kernel_test
  SOURCES attention_test.cc cpu_test.cc float8_test.cc large_test.cc quick_test.cc random_test.cc
  LIBRARIES sidewarp_attention_cases sidewarp_device_test hwy::hwy)
