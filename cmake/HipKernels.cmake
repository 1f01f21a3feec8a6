# Compiles kernels for AMD GPUs and embeds them. Plain clang does it, without any part of ROCm.

find_program(SIDEWARP_HIP_COMPILER NAMES $ENV{HIPCXX} clang++ REQUIRED
  DOC "clang 21 or later, with lld beside it")
cmake_path(GET SIDEWARP_HIP_COMPILER PARENT_PATH llvm_bin)
if(SIDEWARP_TESTS)
  find_program(SIDEWARP_LLVM_OBJDUMP llvm-objdump HINTS ${llvm_bin} REQUIRED)
  find_program(SIDEWARP_LLVM_READELF llvm-readelf HINTS ${llvm_bin} REQUIRED)
endif()

# In the order of hip::Architecture.
set(SIDEWARP_HIP_ARCHITECTURES gfx90a gfx942 gfx950)

# sidewarp_hip_kernels(<name> SOURCE <file.hip> [FLAGS <flags...>])
# Leaves an ELF file for each architecture as hip/<name>.<architecture>.co, and lists them in the
# global property SIDEWARP_CODE_OBJECTS. The library sidewarp_<name>_code holds them all as
# `const CodeObjects <name>_code`.
function(sidewarp_hip_kernels name)
  cmake_parse_arguments(arg "" "SOURCE" "FLAGS" ${ARGN})
  cmake_path(ABSOLUTE_PATH arg_SOURCE)
  set(folder ${PROJECT_BINARY_DIR}/hip)
  file(MAKE_DIRECTORY ${folder})

  # Version 5 of the format is the latest that ROCm 6.0 loads. Without contraction, a result's bits
  # are those that the source says, as on the emulator.
  set(clang ${SIDEWARP_HIP_COMPILER} -x hip -std=c++20 -O3 -DNDEBUG -nogpuinc -nogpulib
      -mcode-object-version=5 -fuse-cuid=none -ffp-contract=off -fno-strict-aliasing
      -Wall -Wextra -Wno-missing-field-initializers
      -include ${PROJECT_SOURCE_DIR}/kernels/hip/prelude.h
      -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/common
      -isystem $<TARGET_PROPERTY:absl::config,INTERFACE_INCLUDE_DIRECTORIES> ${arg_FLAGS})

  set(objects)
  foreach(architecture IN LISTS SIDEWARP_HIP_ARCHITECTURES)
    set(object hip/${name}.${architecture}.co)
    # Only clang's pass for the host lists the includes.
    add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/${object}
      COMMAND ${clang} --offload-host-only -M -MF ${object}.d -MT ${PROJECT_BINARY_DIR}/${object}
              ${arg_SOURCE}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} --offload-device-only --no-gpu-bundle-output
              --offload-arch=${architecture} -c ${arg_SOURCE} -o ${object}
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
      DEPENDS ${arg_SOURCE}
      DEPFILE ${PROJECT_BINARY_DIR}/${object}.d
      COMMENT "Building HIP object ${object}"
      VERBATIM)
    list(APPEND objects ${PROJECT_BINARY_DIR}/${object})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY SIDEWARP_CODE_OBJECTS ${objects})

  set(source ${folder}/${name}_code.cc)
  add_custom_command(OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} "-DOBJECTS=${objects}" -DOUTPUT=${source}
            -P ${PROJECT_SOURCE_DIR}/cmake/EmbedCodeObjects.cmake
    DEPENDS ${objects} ${PROJECT_SOURCE_DIR}/cmake/EmbedCodeObjects.cmake
    VERBATIM)
  sidewarp_library(sidewarp_${name}_code SOURCES ${source})
  set_target_properties(sidewarp_${name}_code PROPERTIES UNITY_BUILD OFF)
endfunction()
