# CPack runs this on the staged files. It adds what only a system's own package may have.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(systemd ${root}/usr/share/rankwatch/deploy/systemd)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})

file(GLOB units ${systemd}/*.service ${systemd}/*.timer)
file(COPY ${units} DESTINATION ${root}/lib/systemd/system)
file(COPY ${systemd}/rankwatch.conf DESTINATION ${root}/etc/rankwatch)
set(users ${root}/usr/lib/sysusers.d)
file(COPY ${systemd}/rankwatch.sysusers DESTINATION ${users})
file(RENAME ${users}/rankwatch.sysusers ${users}/rankwatch.conf)

file(GLOB_RECURSE pages ${root}/usr/share/man/*)
if(pages)
  execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
endif()
