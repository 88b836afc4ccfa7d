/* Packing, compressing and safely unpacking the messages of wire.proto. */
#ifndef RW_CODEC_H
#define RW_CODEC_H

#include "alloc.h"
#include "job_tag.h"
#include "tensor.h"
#include "wire.pb-c.h"

#include <zstd.h>

#define RW_WIRE_VERSION 1

/* The abstract Unix socket on which a job's coordinator also listens, for its own host. */
#define RW_LOCAL_SOCKET_FORMAT "rankwatch-coordinator-%s"

/* Packs any message into `arena`, which has no limit. */
ProtobufCBinaryData rw_pack(const ProtobufCMessage *message, struct rw_arena *arena);

/* Unpacks untrusted bytes into `arena`, and limits that. NULL when they are no such message or
 * need too much memory. */
void *rw_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data, size_t bytes,
                struct rw_arena *arena);

/* A Batch's `body`, in `arena`. Empty when it would be larger than RW_MAX_BATCH_BYTES. */
ProtobufCBinaryData rw_body_compress(ZSTD_CCtx *context, const Rw__BatchBody *body,
                                     struct rw_arena *arena);

/* The inverse, as careful as rw_unpack(). */
Rw__BatchBody *rw_body_expand(ZSTD_DCtx *context, ProtobufCBinaryData body, struct rw_arena *arena);

/* The message points into `tag`. */
Rw__JobTag rw_tag_message(const struct rw_job_tag *tag);

void rw_reading_set_stats(Rw__Reading *reading, const struct rw_tensor_stats *stats);

#endif
