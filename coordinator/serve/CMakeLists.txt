rw_protobuf(rw_state_messages)
rw_module(rw_serve)
target_link_libraries(rw_serve PUBLIC rw_ingest rw_web rw_state_messages Threads::Threads)
