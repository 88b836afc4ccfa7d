# Needs libc alone.
rw_module(rw_base alloc.c event.c folders.c job_tag.c map.c prefix.c)

rw_protobuf(rw_wire_messages)
rw_module(rw_codec abridge.c chunk.c codec.c figures.c fold.c spans.c)
target_link_libraries(rw_codec PUBLIC rw_base rw_wire_messages PkgConfig::ZSTD m)

rw_module(rw_key key.c)
target_link_libraries(rw_key PUBLIC PkgConfig::ZMQ)
