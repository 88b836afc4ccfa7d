rw_module(rw_detect)
target_link_libraries(rw_detect PUBLIC rw_model)
