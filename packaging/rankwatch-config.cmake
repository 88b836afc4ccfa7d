# For find_package(rankwatch). It defines the library rankwatch::rankwatch and the program
# rankwatch::cli.
if(NOT TARGET rankwatch::rankwatch)
  # Where /lib is a link to /usr/lib, this file may have been found through either.
  get_filename_component(_rankwatch_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_rankwatch_prefix "${_rankwatch_prefix}/../../.." ABSOLUTE)
  add_library(rankwatch::rankwatch SHARED IMPORTED)
  set_target_properties(rankwatch::rankwatch PROPERTIES
    IMPORTED_LOCATION "${_rankwatch_prefix}/lib/librankwatch.so.0"
    IMPORTED_SONAME librankwatch.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_rankwatch_prefix}/include")
  add_executable(rankwatch::cli IMPORTED)
  set_target_properties(rankwatch::cli PROPERTIES
    IMPORTED_LOCATION "${_rankwatch_prefix}/bin/rankwatch")
  unset(_rankwatch_prefix)
endif()
