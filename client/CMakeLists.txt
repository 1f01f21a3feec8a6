add_subdirectory(cpp)
add_subdirectory(cli)
add_subdirectory(examples)

include(${PROJECT_SOURCE_DIR}/cmake/InstallClient.cmake)
