if(SIDEWARP_CUDA)
  sidewarp_test(hopper_plan_test
    SOURCES plan_test.cc
    LIBRARIES sidewarp_hopper)
endif()
