# toolchain/build.txt pins the versions that are tested.

# A later package asks for this. Left to it, a second configure would change every compile.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(RocksDB CONFIG REQUIRED)
# Only headers, so every build has it.
find_path(SIDEWARP_NVTX_INCLUDE nvtx3/nvToolsExt.h REQUIRED
  PATHS /usr/local/cuda PATH_SUFFIXES targets/x86_64-linux/include)
if(SIDEWARP_CUDA)
  find_package(CUDAToolkit 12.8 REQUIRED)
endif()
if(SIDEWARP_TESTS)
  find_package(GTest CONFIG REQUIRED)
endif()
