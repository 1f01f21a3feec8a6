cmake_minimum_required(VERSION 3.25)
project(sidewarp VERSION 0.1.0 LANGUAGES CXX)

option(SIDEWARP_CUDA "Build the CUDA backends (needs nvcc)" OFF)
option(SIDEWARP_TESTS "Build the tests and benchmarks" OFF)
set(SIDEWARP_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as thread or address,undefined")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)
if(SIDEWARP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
