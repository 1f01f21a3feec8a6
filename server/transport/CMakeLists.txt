sidewarp_library(sidewarp_transport
  SOURCES admin.cc buffer_registry.cc cache_admin.cc held_buffers.cc messages.cc pending_call.cc
    request_counts.cc wire_fields.cc
  PUBLIC sidewarp_attention sidewarp_embedding sidewarp_kv sidewarp_metrics sidewarp_messages
    sidewarp_security)
target_compile_definitions(sidewarp_transport PRIVATE SIDEWARP_VERSION="${PROJECT_VERSION}")

add_subdirectory(grpc)
add_subdirectory(lane)
add_subdirectory(oip)
