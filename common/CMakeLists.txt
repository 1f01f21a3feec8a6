# What the server and the C++ client share. Headers are included as "sidewarp/...".
add_library(sidewarp_common STATIC
  sidewarp/host_limits.cc
  sidewarp/narrow_float.cc
  sidewarp/shape.cc
  sidewarp/spin.cc
  sidewarp/table_spec.cc
  sidewarp/unix_socket.cc)
target_include_directories(sidewarp_common PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(sidewarp_common PUBLIC
  absl::any_invocable absl::check absl::cord absl::flat_hash_map absl::inlined_vector absl::log
  absl::status absl::statusor absl::str_format absl::strings Threads::Threads)

# Tensor files.
add_library(sidewarp_formats STATIC
  sidewarp/input_file.cc
  sidewarp/npy.cc
  sidewarp/safetensors.cc
  sidewarp/table_file_writer.cc
  sidewarp/table_files.cc)
target_link_libraries(sidewarp_formats
  PUBLIC sidewarp_common
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
