add_executable(sidewarp-demo demo.cc)
target_link_libraries(sidewarp-demo PRIVATE sidewarp::client sidewarp_reference absl::log_initialize)
target_compile_options(sidewarp-demo PRIVATE -O1)
