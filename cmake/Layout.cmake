# Programs find each other relative to their own file, so an install can be moved. The build tree
# has the same shape as an install.
set(RW_BIN bin)
set(RW_LIB lib)
set(RW_PRIVATE lib/rankwatch)

# Every user runs jobs, whatever the umask of the one who installs.
set(RW_OPEN_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
    WORLD_EXECUTE)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${RW_OPEN_PERMISSIONS})

# Builds TARGET into FOLDER of the build tree, and installs it in the same place.
function(rw_place target folder)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  install(TARGETS ${target} RUNTIME DESTINATION ${folder} LIBRARY DESTINATION ${folder})
endfunction()

# A static library that shows its own folder's headers, and only to the targets that link it.
# With no sources given, it has all of the folder's but main.c.
function(rw_module name)
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB sources CONFIGURE_DEPENDS *.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()
