sidewarp_library(sidewarp_amd_emulator
  SOURCES banks.cc fiber.cc lds.cc machine.cc matrix_core.cc
  PUBLIC sidewarp_common)
# A shadow stack would refuse the fibers' switches.
target_compile_options(sidewarp_amd_emulator PRIVATE -fcf-protection=none)
# In a shared library, every use of a thread's variable would otherwise be a call.
target_compile_options(sidewarp_amd_emulator PRIVATE -ftls-model=initial-exec)

# sidewarp_emulated_kernels(<target> SOURCES <file.hip...>)
# Compiles kernels for the emulator. FindKernel knows them in whatever links the target.
function(sidewarp_emulated_kernels name)
  cmake_parse_arguments(arg "" "" "SOURCES" ${ARGN})
  add_library(${name} OBJECT ${arg_SOURCES})
  set_source_files_properties(${arg_SOURCES} PROPERTIES LANGUAGE CXX)
  target_link_libraries(${name} PUBLIC sidewarp_amd_emulator)
  target_compile_definitions(${name} PRIVATE
    SW_HIP_PRIMITIVES="tests/kernels/amd/emulator/primitives.h")
  target_compile_options(${name} PRIVATE
    -O2 -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
endfunction()
