# Writes the source of embedded_file(). Run with -DROOT=<folder> -DFILES=<list, relative to it> -DOUTPUT=<source> -P.
set(cases "")
foreach(file ${FILES})
  file(READ ${ROOT}/${file} content)
  string(APPEND cases "  if (path == \"${file}\") return R\"embedded(${content})embedded\";\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"base/embedded.h\"

#include <stdexcept>

std::string_view prefopt::embedded_file(std::string_view path) {
${cases}  throw std::logic_error(\"that file is not embedded\");
}
")
