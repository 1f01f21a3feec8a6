sidewarp_test(lookup_kernel_test
  SOURCES lookup_case.cc lookup_fixture.cc lookup_test.cc planner_test.cc random_cases.cc
  LIBRARIES sidewarp_device_test sidewarp_wave)
