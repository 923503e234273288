# Compiles the sources of each folder as one translation unit. Most of a small file's time goes to the headers and
# templates of LibTorch and the JSON library, which a folder then pays for once. The files of a folder thus share their
# unnamed namespace, and their private names must differ. A folder three levels below lib/ joins its parent.
function(prefopt_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PREFOPT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    if(IS_ABSOLUTE ${source})
      cmake_path(GET source PARENT_PATH folder)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      string(REGEX REPLACE "^(lib/[^/]+/[^/]+)/.*" "\\1" folder ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
