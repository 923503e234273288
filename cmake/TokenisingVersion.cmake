# Writes a digest of the sources that turn rows into tokens. It is a part of every token cache's key, so no change to
# them can meet tokens that earlier code made. Run with -DSOURCES=<list> -DOUTPUT=<header> -P.
set(digests "")
foreach(source ${SOURCES})
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
file(WRITE ${OUTPUT} "#pragma once\n\ninline constexpr const char* kTokenisingVersion = \"${digest}\";\n")
