add_subdirectory(base)
add_subdirectory(engine)
add_subdirectory(attention)
add_subdirectory(embedding)
add_subdirectory(kv)
add_subdirectory(metrics)
add_subdirectory(storage)
add_subdirectory(transport)

add_executable(sidewarp-server config.cc main.cc self_test.cc server.cc)
target_link_libraries(sidewarp-server PRIVATE
  sidewarp_grpc_transport sidewarp_http sidewarp_lane_transport sidewarp_storage
  sidewarp_self_test absl::log_initialize CLI11::CLI11)
set_source_files_properties(config.cc PROPERTIES
  COMPILE_DEFINITIONS SIDEWARP_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O1)
install(TARGETS sidewarp-server)
