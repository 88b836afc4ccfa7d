#include "catalog.h"

#include "codec.h"

#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

bool rw_catalog_init(struct rw_catalog *catalog)
{
    *catalog = (struct rw_catalog){.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    pthread_mutex_init(&catalog->lock, NULL);
    return catalog->wake >= 0;
}

void rw_entry_destroy(struct rw_entry *entry)
{
    for (size_t i = 0; i < RW_COUNT_OF(entry->bulletins); i++)
        free(entry->bulletins[i].data);
    free(entry->name);
    free(entry);
}

void rw_catalog_clear(struct rw_catalog *catalog)
{
    for (size_t i = 0; i < catalog->all.count; i++)
        rw_entry_destroy(catalog->all.items[i]);
    free(catalog->all.items);
    free(catalog->active.items);
    if (catalog->wake >= 0)
        close(catalog->wake);
    pthread_mutex_destroy(&catalog->lock);
}

Rw__JobEntry *rw_job_listing(const struct rw_job *job, struct rw_draft *memory)
{
    Rw__JobEntry *listing = rw_draft_message(memory, &rw__job_entry__descriptor);
    listing->id = rw_draft_text(memory, "%s", job->id);
    listing->name = rw_draft_text(memory, "%s", job->start->name);
    listing->state = rw_draft_text(memory, "%s", job->card->lost ? "lost" : "finished");
    if (*job->start->source)
        listing->scheduler = rw_draft_text(memory, "%s", job->start->source);
    if (*job->card->client)
        listing->client = rw_draft_text(memory, "%s", job->card->client);
    listing->started = rw_draft_date(memory, job->start->started_unix_s);
    return listing;
}

struct rw_entry *rw_entries_find(const struct rw_entries *entries, const char *id)
{
    for (size_t i = entries->count; i-- > 0;)
        if (strcmp(entries->items[i]->id, id) == 0)
            return entries->items[i];
    return NULL;
}

void rw_entries_remove(struct rw_entries *entries, const struct rw_entry *entry)
{
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++)
        if (entries->items[i] != entry)
            entries->items[kept++] = entries->items[i];
    entries->count = kept;
}

ProtobufCBinaryData rw_entry_copy(const struct rw_entry *entry, enum rw_bulletin kind,
                                  struct rw_arena *arena)
{
    ProtobufCBinaryData own = entry->bulletins[kind];
    return (ProtobufCBinaryData){own.len, rw_arena_copy(arena, own.data, own.len)};
}

void rw_entry_post(struct rw_entry *entry, enum rw_bulletin kind, ProtobufCBinaryData content)
{
    free(entry->bulletins[kind].data);
    entry->bulletins[kind] = (ProtobufCBinaryData){
        content.len,
        content.len ? memcpy(rw_calloc(content.len, 1), content.data, content.len) : NULL};
    if (kind == RW_NEWS)
        entry->news_check = rw_mix(rw_monotonic_ns(), content.len);
    if (kind == RW_SNAPSHOT) {
        entry->snapshot_ns = rw_monotonic_ns();
        entry->snapshot_collected = false;
    }
}

struct rw_entry *rw_catalog_add(struct rw_catalog *catalog, const struct rw_job *job,
                                const Rw__JobOutcome *outcome, uint64_t bytes)
{
    struct rw_entry *entry = rw_calloc(1, sizeof(*entry));
    snprintf(entry->id, sizeof(entry->id), "%s", job->id);
    entry->name = rw_strdup(job->start->name);
    entry->family = job->card->family;
    entry->first_launch = job->card->first_launch;
    entry->bytes = bytes;
    entry->ended_unix_s = job->card->ended_unix_s;
    entry->lost = job->card->lost;
    entry->phase = !entry->ended_unix_s ? RW_RUNNING : outcome ? RW_ENDED : RW_ENDING;
    entry->unfinished = outcome && !outcome->in_history;
    struct rw_draft memory;
    rw_draft_init(&memory);
    rw_entry_post(entry, RW_LISTING,
                  outcome && outcome->listing.len
                      ? outcome->listing
                      : rw_pack(&rw_job_listing(job, &memory)->base, &memory.arena));
    rw_draft_clear(&memory);

    pthread_mutex_lock(&catalog->lock);
    RW_PUSH(catalog->all, entry);
    if (entry->phase != RW_ENDED)
        RW_PUSH(catalog->active, entry);
    pthread_mutex_unlock(&catalog->lock);
    eventfd_write(catalog->wake, 1);
    return entry;
}

void rw_catalog_close(struct rw_catalog *catalog, struct rw_entry *entry, const struct rw_job *job)
{
    pthread_mutex_lock(&catalog->lock);
    entry->phase = RW_ENDING;
    entry->ended_unix_s = job->card->ended_unix_s;
    entry->lost = job->card->lost;
    entry->failures = 0;
    entry->retry_ns = 0;
    pthread_mutex_unlock(&catalog->lock);
    eventfd_write(catalog->wake, 1);
}

struct rw_entry *rw_catalog_reopen(struct rw_catalog *catalog, const char *id)
{
    pthread_mutex_lock(&catalog->lock);
    struct rw_entry *entry = rw_entries_find(&catalog->all, id);
    entry = entry && entry->phase == RW_ENDED ? entry : NULL;
    if (entry) {
        entry->phase = RW_RUNNING;
        entry->unread = 0;
        entry->failures = 0;
        entry->retry_ns = 0;
        RW_PUSH(catalog->active, entry);
    }
    pthread_mutex_unlock(&catalog->lock);
    eventfd_write(catalog->wake, 1);
    return entry;
}

void rw_catalog_list(struct rw_catalog *catalog, struct rw_draft *memory, Rw__JobList *list)
{
    struct copy {
        ProtobufCBinaryData packed;
        bool running;
    };
    pthread_mutex_lock(&catalog->lock);
    size_t count = catalog->all.count;
    struct copy *copies = rw_calloc(count, sizeof(*copies));
    for (size_t i = 0; i < count; i++)
        copies[i] = (struct copy){rw_entry_copy(catalog->all.items[i], RW_LISTING, &memory->arena),
                                  catalog->all.items[i]->phase != RW_ENDED};
    pthread_mutex_unlock(&catalog->lock);
    for (size_t i = 0; i < count; i++) {
        Rw__JobEntry *listing = rw_unpack(&rw__job_entry__descriptor, copies[i].packed.data,
                                          copies[i].packed.len, &memory->arena);
        if (listing && copies[i].running)
            listing->state = rw_draft_text(memory, "running");
        if (listing)
            RW_APPEND(memory, list, jobs, listing);
    }
    free(copies);
}

bool rw_catalog_live(struct rw_catalog *catalog, const char *id, struct rw_draft *draft)
{
    struct rw_arena arena = {0};
    pthread_mutex_lock(&catalog->lock);
    const struct rw_entry *entry = rw_entries_find(&catalog->active, id);
    ProtobufCBinaryData packed =
        entry ? rw_entry_copy(entry, RW_REPORT, &arena) : (ProtobufCBinaryData){0};
    pthread_mutex_unlock(&catalog->lock);
    bool loaded = packed.len && rw_draft_load(draft, packed);
    rw_arena_clear(&arena);
    return loaded;
}
