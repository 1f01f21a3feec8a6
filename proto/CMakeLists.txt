# The messages stand apart from the service, whose gRPC headers are slow to compile.
set(generated ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB protos CONFIGURE_DEPENDS sidewarp/v1/*.proto)

add_library(sidewarp_messages STATIC)
protobuf_generate(TARGET sidewarp_messages PROTOS ${protos} IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(sidewarp_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(sidewarp_messages PUBLIC protobuf::libprotobuf)

add_library(sidewarp_service STATIC)
protobuf_generate(TARGET sidewarp_service LANGUAGE grpc
  PROTOS ${CMAKE_CURRENT_SOURCE_DIR}/sidewarp/v1/service.proto IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
target_link_libraries(sidewarp_service PUBLIC sidewarp_messages gRPC::grpc++)

# Generated files use the same private names.
set_target_properties(sidewarp_messages PROPERTIES UNITY_BUILD OFF)

# Generated code is not ours to warn about.
target_compile_options(sidewarp_messages PRIVATE -w)
target_compile_options(sidewarp_service PRIVATE -w)
