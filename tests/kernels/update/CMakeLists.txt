sidewarp_library(sidewarp_emulated_update
  SOURCES emulated_backend.cc
  PUBLIC sidewarp_wave_update
  PRIVATE sidewarp_emulator)
target_compile_options(sidewarp_emulated_update PRIVATE
  -O1 -fno-strict-aliasing -Wno-unknown-pragmas)

sidewarp_test(update_kernel_test
  SOURCES rows_test.cc update_case.cc update_fixture.cc update_test.cc
  LIBRARIES sidewarp_device_test sidewarp_emulated_update)
