# The man pages and the completion are made by a program of this build, which must be able to run.
if(CMAKE_CROSSCOMPILING OR RANKWATCH_SANITIZE)
  return()
endif()

add_executable(make_manual completion.c main.c man.c)
target_link_libraries(make_manual PRIVATE rw_cli)

set(made ${CMAKE_CURRENT_BINARY_DIR}/made)
file(GLOB parts CONFIGURE_DEPENDS completion.bash man/*.roff)
add_custom_command(
  OUTPUT ${made}/rankwatch
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${made}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${made}/man/man1 ${made}/man/man5
  COMMAND make_manual ${made}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS make_manual ${parts}
  VERBATIM)
add_custom_target(manual ALL DEPENDS ${made}/rankwatch)

install(DIRECTORY ${made}/man DESTINATION share)
install(FILES ${made}/rankwatch DESTINATION share/bash-completion/completions)
