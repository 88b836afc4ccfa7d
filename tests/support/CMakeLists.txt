add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE rw_base PkgConfig::CMOCKA m)

file(GLOB sources CONFIGURE_DEPENDS sim*.c)
add_library(test_simulator STATIC ${sources})
target_link_libraries(test_simulator PUBLIC test_support rw_detect rw_daemon)

add_library(test_fleet_jobs STATIC fleet_jobs.c)
target_link_libraries(test_fleet_jobs PUBLIC test_support rw_fleet)

add_library(test_swept_cluster STATIC swept_cluster.c)
target_link_libraries(test_swept_cluster PUBLIC test_support rw_sweep)
