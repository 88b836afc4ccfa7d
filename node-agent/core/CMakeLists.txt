add_subdirectory(tensor)

# What the rank, the wrapper and the agent share. Like librankwatch, it needs libc alone.
rw_module(rw_handshake handshake.c ticks.c)
target_link_libraries(rw_handshake PUBLIC rw_base)

add_library(rankwatch_core SHARED capture.c core_timing.c definitions.c device.c identity.c python.c
            api/annotations.c api/calls.c api/groups.c api/names.c api/readings.c
            api/regions.c api/session.c api/steps.c)
set_target_properties(rankwatch_core PROPERTIES OUTPUT_NAME rankwatch SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(rankwatch_core PUBLIC . ${PROJECT_SOURCE_DIR}/proto
                           ${PROJECT_SOURCE_DIR}/include)
# With this, a square root needs no libm.
target_compile_options(rankwatch_core PRIVATE -fno-math-errno)
target_link_libraries(rankwatch_core PRIVATE rw_handshake rw_tensor Threads::Threads)
target_link_options(rankwatch_core PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
rw_place(rankwatch_core ${RW_LIB})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rankwatch DESTINATION include)
