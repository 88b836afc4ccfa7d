rw_module(rw_ingest)
target_link_libraries(rw_ingest PUBLIC rw_codec rw_key PRIVATE PkgConfig::XXHASH)
