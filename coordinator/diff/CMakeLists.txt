rw_protobuf(rw_diff_messages)
rw_module(rw_diff)
target_link_libraries(rw_diff PUBLIC rw_model rw_diff_messages)
