add_executable(fault_job fault_job.c)
target_link_libraries(fault_job PRIVATE rw_open_mpi rw_handshake Threads::Threads)

add_library(fault_clock MODULE fault_clock.c)
target_link_libraries(fault_clock PRIVATE ${CMAKE_DL_LIBS})
add_library(fault_descriptors MODULE fault_descriptors.c)
target_link_libraries(fault_descriptors PRIVATE rw_open_mpi)
set_target_properties(fault_clock fault_descriptors PROPERTIES C_VISIBILITY_PRESET default)
