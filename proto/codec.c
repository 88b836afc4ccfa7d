#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter */
#include "codec.h"

#include "bounds.h"

/* Unpacking makes small fields larger; real batches grow less than threefold. */
#define UNPACK_LIMIT_BYTES (6ULL * RW_MAX_BATCH_BYTES)

/* The agent shares its cores with ranks. A large body is mostly timestamps, in which a search for
 * repeats finds only chance ones; this level barely searches, and leaves them to Huffman coding. */
#define LARGE_BODY_BYTES (32 << 10)
#define LARGE_BODY_LEVEL (-1000)
#define SMALL_BODY_LEVEL 1
#define KERNELS_LEVEL 3

/* Room for the fields around a body, so that its message and its frame fit the limit too. */
#define ENVELOPE_BYTES 4096

static void *arena_alloc(void *arena, size_t bytes)
{
    return rw_arena_alloc(arena, bytes);
}

static void arena_keep(void *arena, void *pointer)
{
    (void)arena;
    (void)pointer;
}

ProtobufCBinaryData rw_pack(const ProtobufCMessage *message, struct rw_arena *arena)
{
    uint8_t *data = rw_arena_alloc(arena, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, data), data};
}

void *rw_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data, size_t bytes,
                struct rw_arena *arena)
{
    arena->limit_bytes = arena->used_bytes + UNPACK_LIMIT_BYTES;
    ProtobufCAllocator allocator = {arena_alloc, arena_keep, arena};
    void *message = protobuf_c_message_unpack(descriptor, &allocator, bytes, data);
    arena->limit_bytes = 0;
    return message;
}

/* Kernels' names are much alike, and their columns have long runs, so there the search for repeats
 * pays. */
static bool has_kernels(const Rw__BatchBody *body)
{
    for (size_t i = 0; i < body->n_processes; i++)
        for (size_t j = 0; j < body->processes[i]->n_devices; j++)
            if (body->processes[i]->devices[j]->n_activities ||
                body->processes[i]->devices[j]->abridged)
                return true;
    return false;
}

ProtobufCBinaryData rw_body_compress(ZSTD_CCtx *context, const Rw__BatchBody *body,
                                     struct rw_arena *arena)
{
    ProtobufCBinaryData packed = rw_pack(&body->base, arena);
    size_t room = ZSTD_compressBound(packed.len);
    if (room > RW_MAX_BATCH_BYTES - ENVELOPE_BYTES)
        return (ProtobufCBinaryData){0, NULL};
    uint8_t *data = rw_arena_alloc(arena, room);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel,
                           has_kernels(body)               ? KERNELS_LEVEL
                           : packed.len < LARGE_BODY_BYTES ? SMALL_BODY_LEVEL
                                                           : LARGE_BODY_LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, 1); /* Huffman at any level */
    size_t size = ZSTD_compress2(context, data, room, packed.data, packed.len);
    return (ProtobufCBinaryData){ZSTD_isError(size) ? 0 : size, data};
}

Rw__BatchBody *rw_body_expand(ZSTD_DCtx *context, ProtobufCBinaryData body, struct rw_arena *arena)
{
    unsigned long long size = ZSTD_getFrameContentSize(body.data, body.len);
    if (size > RW_MAX_BATCH_BYTES) /* as are the values for an error and for an unknown size */
        return NULL;
    uint8_t *data = rw_arena_alloc(arena, size);
    if (ZSTD_decompressDCtx(context, data, size, body.data, body.len) != size)
        return NULL;
    return rw_unpack(&rw__batch_body__descriptor, data, size, arena);
}

Rw__JobTag rw_tag_message(const struct rw_job_tag *tag)
{
    Rw__JobTag message = RW__JOB_TAG__INIT;
    message.name = (char *)tag->name;
    message.source = (char *)tag->source;
    message.family = tag->family;
    message.launch = tag->launch;
    message.launcher = tag->launcher;
    message.requeues = tag->requeues;
    message.restarts = tag->restarts;
    message.elastic = tag->elastic;
    return message;
}

void rw_reading_set_stats(Rw__Reading *reading, const struct rw_tensor_stats *stats)
{
    reading->count = stats->count;
    reading->zeros = stats->zeros;
    reading->nans = stats->nans;
    reading->infs = stats->infs;
    reading->checksum = stats->checksum;
    reading->norm = stats->norm;
    reading->mean = stats->mean;
    reading->deviation = stats->deviation;
    reading->min = stats->min;
    reading->max = stats->max;
}
