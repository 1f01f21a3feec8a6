sidewarp_library(sidewarp_metrics
  SOURCES metrics.cc
  PUBLIC sidewarp_engine
  PRIVATE prometheus-cpp::core)

# Only the header: its target would bring TLS and compression, which a probe port does not need.
sidewarp_library(sidewarp_http
  SOURCES http_server.cc
  PUBLIC sidewarp_base)
target_include_directories(sidewarp_http SYSTEM PRIVATE
  $<TARGET_PROPERTY:httplib::httplib,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(sidewarp_http PRIVATE -O1)
