# cmake -DNAME=<name> -DOBJECTS=<files> -DOUTPUT=<file.cc> -P EmbedCodeObjects.cmake
# Writes the source of `const CodeObjects <name>_code`. A compiler reads a string much faster than
# a list of numbers.

set(arrays)
set(names)
foreach(object IN LISTS OBJECTS)
  list(LENGTH names index)
  file(READ ${object} hex HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  string(APPEND arrays "alignas(4096) const char kImage${index}[] = \"${escaped}\";\n")
  list(APPEND names kImage${index})
endforeach()
list(JOIN names ", " names)

file(WRITE ${OUTPUT} "#include \"kernels/hip/code_objects.h\"
namespace sidewarp::kernels::hip {
namespace {
${arrays}}
extern const CodeObjects ${NAME}_code = {${names}};
}
")
