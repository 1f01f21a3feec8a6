# find_package(sidewarp) gives the target sidewarp::client.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(Protobuf CONFIG)
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/sidewarp-targets.cmake)
