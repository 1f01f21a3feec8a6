sidewarp_library(sidewarp_grpc_transport
  SOURCES buffer_streams.cc credentials.cc grpc_server.cc method_roles.cc open_streams.cc
    parse_request.cc reply_queue.cc sidewarp_service.cc
  PUBLIC sidewarp_transport
  PRIVATE sidewarp_service gRPC::grpc++_reflection)
protobuf_generate(TARGET sidewarp_grpc_transport PROTOS health.proto)
target_include_directories(sidewarp_grpc_transport SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
