file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(sidewarp_bench_kernels MODULE ${sources})
target_link_libraries(sidewarp_bench_kernels PRIVATE sidewarp_kernels)
# The libraries inside it must not mix with the copies that PyTorch has loaded.
target_link_options(sidewarp_bench_kernels PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(SIDEWARP_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS *.cu)
  target_sources(sidewarp_bench_kernels PRIVATE ${cuda_sources})
endif()
