rw_module(rw_report)
target_link_libraries(rw_report PUBLIC rw_model PRIVATE PkgConfig::YAJL)
