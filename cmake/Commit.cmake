# Writes a header with the checkout's commit, and leaves it untouched while that is the same.
# Run with -DROOT=<folder> -DOUTPUT=<header> -P, and -DCOMMIT=<id> where the sources are no checkout.
if(NOT COMMIT AND EXISTS ${ROOT}/.git)
  execute_process(COMMAND git --no-optional-locks describe --always --dirty --abbrev=12 --exclude=*
    WORKING_DIRECTORY ${ROOT} OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT COMMIT)
  set(COMMIT unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "#pragma once\n\ninline constexpr const char* kCommit = \"@COMMIT@\";\n" @ONLY)
