add_subdirectory(api)
add_subdirectory(capture)
add_subdirectory(faults)
add_subdirectory(gpu)
add_subdirectory(sweep)

add_executable(workload workload.c)
target_link_libraries(workload PRIVATE rw_open_mpi Threads::Threads)

# MPI jobs that plant faults, a file each.
file(GLOB jobs CONFIGURE_DEPENDS jobs/*.c)
foreach(source IN LISTS jobs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rw_open_mpi Threads::Threads m)
endforeach()

add_executable(page_sample page_sample.c)
target_link_libraries(page_sample PRIVATE test_simulator rw_report)

add_executable(web_sample web_sample.c)
target_link_libraries(web_sample PRIVATE test_simulator rw_fleet rw_web)
