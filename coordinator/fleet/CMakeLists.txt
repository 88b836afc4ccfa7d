rw_module(rw_fleet)
target_link_libraries(rw_fleet PUBLIC rw_model PRIVATE PkgConfig::SQLITE)
