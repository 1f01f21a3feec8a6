find_package(OpenSSL 3 REQUIRED)  # gRPC brings it.

sidewarp_library(sidewarp_security
  SOURCES exposure.cc file_watcher.cc socket_mode.cc tls_files.cc tokens.cc
  PUBLIC sidewarp_base
  PRIVATE sidewarp_formats OpenSSL::SSL)
