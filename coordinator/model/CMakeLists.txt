rw_protobuf(rw_report_messages)
rw_module(rw_model)
target_link_libraries(rw_model PUBLIC rw_codec rw_report_messages m)
