sidewarp_library(sidewarp_transport
  SOURCES admin.cc buffer_registry.cc held_buffers.cc messages.cc pending_call.cc
  PUBLIC sidewarp_attention sidewarp_embedding sidewarp_metrics sidewarp_messages)
set_source_files_properties(admin.cc PROPERTIES
  COMPILE_DEFINITIONS SIDEWARP_VERSION="${PROJECT_VERSION}")

add_subdirectory(grpc)
add_subdirectory(lane)
