# An object library, since nothing but the sanitizers' runtimes refers to it.
add_library(sidewarp_sanitizer_options OBJECT sanitizer_options.cc tsan_mutex.cc)
target_link_libraries(sidewarp_sanitizer_options PRIVATE absl::synchronization ${CMAKE_DL_LIBS})
if(SIDEWARP_SANITIZE)
  target_link_libraries(sidewarp-server PRIVATE sidewarp_sanitizer_options)
endif()

add_library(nvtx_recorder MODULE nvtx_recorder.cc)
target_include_directories(nvtx_recorder SYSTEM PRIVATE ${SIDEWARP_NVTX_INCLUDE})

sidewarp_library(sidewarp_device_test
  SOURCES device_test.cc
  PUBLIC sidewarp_kernels GTest::gtest
  PRIVATE sidewarp_emulator)
target_compile_definitions(sidewarp_device_test PRIVATE SIDEWARP_HAS_STAND_IN=$<BOOL:${SIDEWARP_HIP}>)
if(SIDEWARP_HIP)
  add_dependencies(sidewarp_device_test hip_stand_in)
endif()

sidewarp_library(sidewarp_test_services
  SOURCES fake_gpu.cc raw_lane.cc test_services.cc
  PUBLIC sidewarp_transport
  PRIVATE sidewarp_kernels)
target_compile_options(sidewarp_test_services PRIVATE -O1)
