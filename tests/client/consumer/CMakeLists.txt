# A project that knows Sidewarp only as an installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

# Older than any release, because a later one must satisfy it.
find_package(sidewarp 0.0.1 REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE sidewarp::client)
