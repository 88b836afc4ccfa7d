# What lets other builds find an install, and the packages. Nothing here holds the prefix.
include(CMakePackageConfigHelpers)
configure_file(rankwatch.pc.in rankwatch.pc @ONLY)
write_basic_package_version_file(rankwatch-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rankwatch.pc DESTINATION ${RW_LIB}/pkgconfig)
install(FILES rankwatch-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/rankwatch-config-version.cmake
        DESTINATION ${RW_LIB}/cmake/rankwatch)

install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/rankwatch)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/rankwatch)
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c
     ${PROJECT_SOURCE_DIR}/examples/*.py)
install(FILES ${examples} DESTINATION share/rankwatch/examples)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/deploy DESTINATION share/rankwatch
        PATTERN *.sh PERMISSIONS ${RW_OPEN_PERMISSIONS}
        PATTERN *.sbatch PERMISSIONS ${RW_OPEN_PERMISSIONS})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME rankwatch-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "rankwatch maintainers <root@localhost>" CACHE STRING
    "The Maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "says which rank or host slows a distributed job down")
set(CPACK_PACKAGE_DESCRIPTION
"rankwatch watches Open MPI, PyTorch, NCCL and CUDA jobs with no edit to them,
and names stragglers, hangs, slow links and replicas that disagree. Its
standing coordinator keeps each host's history across jobs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian/layout.cmake)
set(CPACK_SOURCE_IGNORE_FILES /build/ /[.]git/)

# The sources load MPI and CUDA from the job, so what is linked is all that is needed.
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, python3, bash-completion, prometheus")
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm shlibs triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
include(CPack)
