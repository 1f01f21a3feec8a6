add_library(sidewarp_lane_fuzz_target OBJECT lane_fuzzer.cc)
target_link_libraries(sidewarp_lane_fuzz_target PUBLIC sidewarp_lane_transport sidewarp_test_services)
set(request_sources message_mutator.cc request_fuzzer.cc request_seeds.cc)

if(SIDEWARP_SANITIZE MATCHES fuzzer-no-link)
  add_executable(lane_fuzzer)
  target_link_libraries(lane_fuzzer PRIVATE sidewarp_lane_fuzz_target)
  add_executable(request_fuzzer ${request_sources} request_libfuzzer.cc)
  target_link_libraries(request_fuzzer PRIVATE sidewarp_test_services)
  foreach(fuzzer lane_fuzzer request_fuzzer)
    target_link_libraries(${fuzzer} PRIVATE sidewarp_sanitizer_options)
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
  endforeach()
elseif(NOT SIDEWARP_SANITIZE STREQUAL thread)
  # Not under TSan: a patch may aim an output at the rings, which races by design.
  sidewarp_test(fuzz_test SANITIZED
    SOURCES ${request_sources} request_fuzz_test.cc seeded_driver.cc
    LIBRARIES sidewarp_lane_fuzz_target)
endif()
