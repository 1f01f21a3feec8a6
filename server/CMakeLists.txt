add_subdirectory(base)
add_subdirectory(engine)
add_subdirectory(attention)
add_subdirectory(embedding)
add_subdirectory(kv)
add_subdirectory(metrics)
add_subdirectory(security)
add_subdirectory(storage)
add_subdirectory(transport)

sidewarp_library(sidewarp_config
  SOURCES config.cc flag_types.cc limit_flags.cc security_flags.cc
  PUBLIC sidewarp_transport
  PRIVATE CLI11::CLI11)
target_compile_definitions(sidewarp_config PRIVATE SIDEWARP_VERSION="${PROJECT_VERSION}")
target_compile_options(sidewarp_config PRIVATE -O1)

add_executable(sidewarp-server main.cc self_test.cc server.cc)
target_link_libraries(sidewarp-server PRIVATE
  sidewarp_config sidewarp_grpc_transport sidewarp_http sidewarp_lane_transport sidewarp_storage
  sidewarp_oip_transport sidewarp_self_test absl::log_initialize)
install(TARGETS sidewarp-server)
