sidewarp_test(hip_runtime_test
  SOURCES sort_test.cc stand_in_test.cc
  LIBRARIES sidewarp_device_test sidewarp_hip_runtime sidewarp_hip_sort)
