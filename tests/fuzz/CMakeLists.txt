add_library(sidewarp_lane_fuzz_target OBJECT lane_fuzzer.cc)
target_link_libraries(sidewarp_lane_fuzz_target PUBLIC sidewarp_lane_transport sidewarp_test_services)

if(SIDEWARP_SANITIZE MATCHES fuzzer-no-link)
  add_executable(lane_fuzzer)
  target_link_libraries(lane_fuzzer PRIVATE sidewarp_lane_fuzz_target sidewarp_sanitizer_options)
  target_link_options(lane_fuzzer PRIVATE -fsanitize=fuzzer)
elseif(NOT SIDEWARP_SANITIZE STREQUAL thread)
  # Not under TSan: a patch may aim an output at the rings, which races by design.
  sidewarp_test(lane_fuzz_test SANITIZED SOURCES seeded_driver.cc LIBRARIES sidewarp_lane_fuzz_target)
endif()
