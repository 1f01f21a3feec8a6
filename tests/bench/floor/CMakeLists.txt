add_executable(sidewarp-floor floor.cu)
target_link_libraries(sidewarp-floor PRIVATE CUDA::cudart_static)
