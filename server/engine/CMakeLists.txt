sidewarp_library(sidewarp_engine
  SOURCES batch_queue.cc device_pool.cc executor.cc long_pipeline.cc open_devices.cc pipeline.cc
    watchdog.cc workspace.cc
  PUBLIC sidewarp_base sidewarp_kernel_interface
  PRIVATE sidewarp_kernels)
