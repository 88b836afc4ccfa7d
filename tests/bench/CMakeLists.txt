add_executable(allreduce_loop allreduce_loop.c)
target_link_libraries(allreduce_loop PRIVATE rw_open_mpi)

add_executable(paced_calls paced_calls.c)
target_link_libraries(paced_calls PRIVATE rw_base rw_open_mpi)

if(COMMAND cupti_host)
  cupti_host(kernel_steps kernel_steps.c rankwatch_core rw_open_mpi m)
  target_include_directories(kernel_steps PRIVATE ../integration/gpu ../support)
endif()

add_executable(tensor_pass tensor_pass.c)
target_link_libraries(tensor_pass PRIVATE rw_tensor)

file(GLOB scenarios CONFIGURE_DEPENDS accuracy/sim_*.c)
add_executable(simulate accuracy/simulate.c accuracy/baselines.c ${scenarios})
target_link_libraries(simulate PRIVATE test_simulator)

add_executable(blame_simply accuracy/blame_simply.c accuracy/baselines.c)
target_link_libraries(blame_simply PRIVATE rw_model rw_ingest)

add_executable(fleets fleets.c)
target_link_libraries(fleets PRIVATE test_fleet_jobs)

add_executable(scale_job scale/main.c scale/agents.c scale/cluster.c scale/grid.c)
target_link_libraries(scale_job PRIVATE test_support rw_daemon rw_ingest rw_model)
