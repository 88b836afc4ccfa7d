rw_module(rw_import)
target_link_libraries(rw_import PUBLIC rw_model PRIVATE PkgConfig::XXHASH PkgConfig::ZLIB)
