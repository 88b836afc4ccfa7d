# Builds test_NAME.c against the libraries that follow.
function(unit_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()

unit_test(map)
unit_test(codec rw_codec)
unit_test(ring rw_daemon Threads::Threads)
unit_test(process rw_daemon rankwatch_core Threads::Threads)
unit_test(link rw_daemon rw_ingest Threads::Threads)
unit_test(ports rw_daemon)
unit_test(journal rw_ingest)
unit_test(clock rw_model)
unit_test(words rw_report)
unit_test(fold rw_codec)
unit_test(bad_notes test_simulator rw_report PkgConfig::YAJL)
unit_test(diff test_simulator rw_diff)
unit_test(row rw_trace rw_perfetto_messages)
unit_test(live rw_cli)
unit_test(web rw_web)
unit_test(fleet_judgement test_fleet_jobs)
unit_test(fleet_store test_fleet_jobs PkgConfig::SQLITE Threads::Threads)
unit_test(flight_readers rw_import rw_detect)
unit_test(tensor_stats rw_tensor rw_tensor_wide)

# All others test the analysis and its reports.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
list(TRANSFORM tests REPLACE "^test_(.*)\\.c$" "\\1")
foreach(name IN LISTS tests)
  if(NOT TARGET test_${name})
    unit_test(${name} test_simulator rw_report)
  endif()
endforeach()

# The AVX-512 kernel's logic, for processors that lack it. Its vectors never cross a call.
rw_tensor_kernel(wide 64 -Wno-psabi -O1 -g1)

# What the tests of the torch path compare with.
add_executable(tensor_oracle tensor_oracle.c)
target_link_libraries(tensor_oracle PRIVATE rw_tensor)

add_custom_target(thread_tests DEPENDS test_ring test_process)
set_tests_properties(ring process PROPERTIES LABELS thread)
if(TARGET rankwatch_mpi)
  add_subdirectory(mpi)
endif()
