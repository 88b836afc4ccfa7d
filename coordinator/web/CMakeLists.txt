rw_protobuf(rw_jobs_schema)

rw_module(rw_web)
target_link_libraries(rw_web PUBLIC rw_report rw_jobs_schema
                      PRIVATE PkgConfig::MICROHTTPD Threads::Threads)
