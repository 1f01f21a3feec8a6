sidewarp_test(self_test_test
  SOURCES self_test_test.cc
  LIBRARIES sidewarp_kernels sidewarp_self_test)
