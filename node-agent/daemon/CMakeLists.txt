rw_module(rw_daemon)
target_link_libraries(rw_daemon PUBLIC rw_handshake rw_codec rw_key Threads::Threads ${CMAKE_DL_LIBS})

add_executable(rankwatch-agent main.c)
target_link_libraries(rankwatch-agent PRIVATE rw_daemon)
rw_place(rankwatch-agent ${RW_PRIVATE})
