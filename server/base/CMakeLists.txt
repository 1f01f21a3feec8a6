sidewarp_library(sidewarp_base
  SOURCES arena.cc budget.cc errors.cc host_port.cc tensor.cc
  PUBLIC sidewarp_common absl::btree)
