pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_compile_options(-g1)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(fuzz)
if(TARGET rankwatch_mpi)
  add_subdirectory(integration)
  add_subdirectory(bench)
endif()
