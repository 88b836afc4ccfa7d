rw_module(rw_cli)
target_link_libraries(rw_cli PUBLIC rw_detect rw_import rw_ingest rw_report rw_trace rw_diff rw_web
                      rw_fleet rw_serve rw_sweep Threads::Threads
                      PkgConfig::INIH PkgConfig::NCURSES PkgConfig::YAJL)

add_executable(rankwatch main.c)
target_link_libraries(rankwatch PRIVATE rw_cli)
rw_place(rankwatch ${RW_BIN})
