rw_module(rw_sweep)
target_link_libraries(rw_sweep PUBLIC rw_model)
