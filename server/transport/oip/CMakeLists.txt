# The generated code stands apart, since it is not ours to warn about.
add_library(sidewarp_oip_messages STATIC)
protobuf_generate(TARGET sidewarp_oip_messages PROTOS inference.proto)
protobuf_generate(TARGET sidewarp_oip_messages LANGUAGE grpc PROTOS inference.proto
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
target_include_directories(sidewarp_oip_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(sidewarp_oip_messages PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_compile_options(sidewarp_oip_messages PRIVATE -w)

sidewarp_library(sidewarp_oip_transport
  SOURCES infer_call.cc models.cc parameters.cc requests.cc service.cc tensors.cc
  PUBLIC sidewarp_grpc_transport
  PRIVATE sidewarp_oip_messages)
target_compile_definitions(sidewarp_oip_transport PRIVATE SIDEWARP_VERSION="${PROJECT_VERSION}")
