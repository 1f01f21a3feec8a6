sidewarp_test(lookup_kernel_test
  SOURCES key_map_test.cc lookup_case.cc lookup_fixture.cc lookup_test.cc planner_test.cc
          random_cases.cc row_cache_test.cc row_codec_test.cc
  LIBRARIES sidewarp_device_test sidewarp_wave)
