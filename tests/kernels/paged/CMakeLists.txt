# Under compute-sanitizer, run it with --gtest_filter='*Quick*/cuda'.
sidewarp_test(paged_kernel_test
  SOURCES long_step_test.cc paged_case.cc paged_test.cc planner_test.cc pool.cc
  LIBRARIES sidewarp_mma sidewarp_attention_cases sidewarp_device_test)
