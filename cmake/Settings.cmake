# Compiler settings for every target, and the function that declares a library.

include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of the time of a compile, and of clang-tidy, goes into the libraries' headers, so each target
# reads them once. Names in anonymous namespaces must therefore differ within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # So that clones share ccache's results.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Designated initialisers leave out the members that have defaults on purpose.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-semantic-interposition>")
# GCC takes a source that a unity build includes for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# Later clangs mangle some of abseil's templates differently from the GCC that built it.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fclang-abi-compat=17>)
add_link_options(LINKER:--as-needed)

if(SIDEWARP_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${SIDEWARP_SANITIZE};-fno-sanitize-recover=all;-g1;-O1>")
  # With these checks GCC cannot compile abseil's hash maps. ASan still catches a null pointer's use.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute>)
  add_link_options(-fsanitize=${SIDEWARP_SANITIZE})
  # Keeps abseil's containers laid out as they are in the prebuilt libraries.
  add_compile_definitions(NDEBUG_SANITIZER)
endif()

if(SIDEWARP_CUDA)
  # Machine code for Ampere (which Ada also runs) and Hopper, and PTX for whatever comes later.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    set(SIDEWARP_EVERY_GPU ON)  # kernels/cuda/mma adds to the list.
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
endif()

# sidewarp_library(<name> SOURCES <files...> [PUBLIC <targets...>] [PRIVATE <targets...>])
# Headers are included by their path from the repository's root.
function(sidewarp_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
