rw_module(rw_probe)
target_link_libraries(rw_probe PUBLIC rw_daemon m)
# A host's past must not depend on how each version was built.
set_source_files_properties(processor.c PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off")

add_executable(rankwatch-probe main.c)
target_link_libraries(rankwatch-probe PRIVATE rw_probe)
rw_place(rankwatch-probe ${RW_PRIVATE})
