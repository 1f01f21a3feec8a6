sidewarp_library(sidewarp_self_test
  SOURCES attention_cases.cc case.cc embedding_cases.cc self_test.cc
  PUBLIC sidewarp_kernel_interface)
