sidewarp_hip_kernels(hazards SOURCE hazards.hip)

# For test_compiled_code.py.
get_property(code_objects GLOBAL PROPERTY SIDEWARP_CODE_OBJECTS)
string(JOIN "\n" lines ${SIDEWARP_LLVM_OBJDUMP} ${SIDEWARP_LLVM_READELF} ${code_objects})
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/hip/manifest.txt CONTENT "${lines}\n")
