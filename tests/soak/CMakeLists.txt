add_executable(sidewarp-soak attention_load.cc main.cc model_load.cc)
target_link_libraries(sidewarp-soak PRIVATE
  sidewarp::client sidewarp_reference sidewarp_sanitizer_options absl::log_initialize)
target_compile_options(sidewarp-soak PRIVATE -O1)
