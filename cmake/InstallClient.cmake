# The component "client": the `sidewarp` command, and the package that gives sidewarp::client.

include(CMakePackageConfigHelpers)

block()
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME client)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sidewarp)

  set_target_properties(sidewarp_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS sidewarp_cli)

  set_target_properties(sidewarp_client PROPERTIES EXPORT_NAME client)
  install(TARGETS sidewarp_client sidewarp_client_core sidewarp_common sidewarp_formats sidewarp_messages
    EXPORT sidewarp_targets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/cpp/sidewarp TYPE INCLUDE)
  install(FILES
      ${PROJECT_SOURCE_DIR}/common/sidewarp/dtype.h
      ${PROJECT_SOURCE_DIR}/common/sidewarp/narrow_float.h
      ${PROJECT_SOURCE_DIR}/common/sidewarp/row_format.h
      ${PROJECT_SOURCE_DIR}/common/sidewarp/shape.h
      ${PROJECT_SOURCE_DIR}/common/sidewarp/table_spec.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/sidewarp)

  install(EXPORT sidewarp_targets NAMESPACE sidewarp:: FILE sidewarp-targets.cmake DESTINATION ${package_dir})
  # A program written against one release builds with every later one.
  write_basic_package_version_file(sidewarp-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES
      ${CMAKE_CURRENT_LIST_DIR}/sidewarp-config.cmake
      ${CMAKE_CURRENT_BINARY_DIR}/sidewarp-config-version.cmake
    DESTINATION ${package_dir})
endblock()
