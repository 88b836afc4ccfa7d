#include "live.h"

#include "codec.h"
#include "json.h"
#include "live_card.h"
#include "live_commands.h"
#include "live_publisher.h"
#include "present.h"
#include "say.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* One snapshot serves all who ask for this long, or for so many times the CPU time that it took. */
#define SNAPSHOT_NS (400 * RW_MS)
#define SNAPSHOT_ONE_IN 20

/* Whoever asked for it has this long to come back. */
#define UNCOLLECTED_NS (3 * RW_SECOND)

/* `run` gives up on a coordinator that is silent for 15 s after the last frame. */
#define LAST_COMMANDS_NS (10 * RW_SECOND)

/* A finding that was sent. */
struct told {
    uint64_t subject; /* its launch, kind and ranks */
    uint64_t cause;
    bool matched; /* with one of the final report */
};

struct rw_live {
    const char *folder;
    const char *job;
    const char *recording; /* once it has a card */
    char key[RW_KEY_TEXT_BYTES];
    struct rw_publisher *publisher;
    struct rw_commands *commands; /* or NULL */
    RW_VECTOR(struct told) told;
    int64_t updated_ns;

    atomic_bool wanted;
    pthread_mutex_t lock; /* for the rest */
    ProtobufCBinaryData snapshot;
    int64_t current_until_ns;
    int64_t uncollected_until_ns;
};

struct rw_live *rw_live_create(const struct rw_options *options, const char *job,
                               const struct rw_key *key, const uint8_t secret[RW_CURVE_BYTES])
{
    struct rw_publisher *publisher = rw_publisher_create(job, options->publish, key, secret);
    if (!publisher)
        return NULL;
    struct rw_live *live = rw_calloc(1, sizeof(*live));
    live->folder = options->folder;
    live->job = job;
    live->publisher = publisher;
    live->commands = options->on_finding ? rw_commands_create(options->on_finding) : NULL;
    rw_key_format(key, live->key);
    pthread_mutex_init(&live->lock, NULL);
    return live;
}

void rw_live_start(struct rw_live *live, const char *recording, const char *addresses)
{
    char host[RW_CARD_HOST_BYTES];
    struct rw_card card = {.job = live->job,
                           .host = rw_card_host(host),
                           .pid = getpid(),
                           .coordinator = addresses,
                           .key = live->key,
                           .findings = rw_publisher_local(live->publisher),
                           .publish = rw_publisher_chosen(live->publisher)};
    int result = rw_card_write(&card, live->folder, recording);
    if (result < 0)
        rw_say(
            "`rankwatch top` will not find this job, as it cannot write a private file in %s: %s",
            recording, strerror(-result));
    else
        live->recording = recording;
}

static struct told identify(const Rw__Finding *finding)
{
    struct told told = {.subject = rw_mix_text(finding->attempt, finding->kind)};
    for (size_t i = 0; i < finding->n_ranks; i++)
        told.subject = rw_mix(told.subject, finding->ranks[i]);
    told.cause = rw_mix_text(finding->hang ? finding->hang->number : 0, finding->cause);
    return told;
}

void rw_live_finding(struct rw_live *live, const Rw__Finding *finding)
{
    RW_PUSH(live->told, identify(finding));
    char *object = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&object, &length);
    if (!out)
        return;
    rw_json_compact(&finding->base, out);
    if (fclose(out) == 0) {
        char *message =
            rw_format("{\"job\":\"%s\",\"number\":%zu,%s", live->job, live->told.count, object + 1);
        rw_publisher_send(live->publisher, message);
        if (live->commands)
            rw_commands_send(live->commands, message);
        free(message);
    }
    free(object);
}

void rw_live_update(struct rw_live *live, const struct rw_analysis *analysis, int64_t time_ns)
{
    live->updated_ns = rw_monotonic_ns();
    if (!atomic_load(&live->wanted))
        return;
    int64_t cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_present_snapshot(analysis, &draft);
    RW_SET(draft.report->live, lag_s, rw_seconds((double)(rw_monotonic_ns() - time_ns)));
    ProtobufCBinaryData made = {.len = rw__report__get_packed_size(draft.report)};
    made.data = rw_calloc(made.len, 1);
    rw__report__pack(draft.report, made.data);
    rw_draft_clear(&draft);
    cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    int64_t now_ns = rw_monotonic_ns();

    pthread_mutex_lock(&live->lock);
    uint8_t *old = live->snapshot.data;
    live->snapshot = made;
    live->current_until_ns = now_ns + rw_max(SNAPSHOT_NS, SNAPSHOT_ONE_IN * cpu_ns);
    live->uncollected_until_ns = now_ns + UNCOLLECTED_NS;
    atomic_store(&live->wanted, false);
    pthread_mutex_unlock(&live->lock);
    free(old);
}

ProtobufCBinaryData rw_live_snapshot(struct rw_live *live, struct rw_arena *arena)
{
    ProtobufCBinaryData copy = {0};
    /* The analysis may hold the lock and have no core, and agents must not wait for that. */
    if (pthread_mutex_trylock(&live->lock) != 0)
        return copy;
    if (rw_monotonic_ns() < rw_max(live->current_until_ns, live->uncollected_until_ns))
        copy = (ProtobufCBinaryData){live->snapshot.len,
                                     rw_arena_copy(arena, live->snapshot.data, live->snapshot.len)};
    else
        atomic_store(&live->wanted, true);
    live->uncollected_until_ns = 0;
    pthread_mutex_unlock(&live->lock);
    return copy;
}

/* Each finding that was sent stands for one of the final report. */
static bool match(struct rw_live *live, const Rw__Finding *finding, bool same_cause)
{
    struct told own = identify(finding);
    for (struct told *told = live->told.items; told && told < live->told.items + live->told.count;
         told++) {
        if (!told->matched && told->subject == own.subject &&
            (!same_cause || told->cause == own.cause)) {
            told->matched = true;
            return true;
        }
    }
    return false;
}

static void tell_the_rest(struct rw_live *live, const Rw__Report *report)
{
    bool *known = rw_calloc(report->n_findings + 1, sizeof(bool));
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < report->n_findings; i++)
            known[i] = known[i] || match(live, report->findings[i], pass == 0);
    for (size_t i = 0; i < report->n_findings; i++)
        if (!known[i] && rw_finding_counts(report->findings[i]))
            rw_live_finding(live, report->findings[i]);
    free(known);
    char *end =
        rw_format("{\"job\":\"%s\",\"end\":true,\"verdict\":\"%s\"}", live->job, report->verdict);
    rw_publisher_send(live->publisher, end);
    free(end);
}

void rw_live_finish(struct rw_live *live, const Rw__Report *report)
{
    if (!live)
        return;
    if (live->recording)
        rw_card_remove(live->folder, live->recording);
    if (report)
        tell_the_rest(live, report);
    rw_publisher_destroy(live->publisher);
    if (live->commands)
        rw_commands_destroy(live->commands, rw_max(live->updated_ns + LAST_COMMANDS_NS,
                                                   rw_monotonic_ns() + RW_SECOND));
    pthread_mutex_destroy(&live->lock);
    free(live->snapshot.data);
    free(live->told.items);
    free(live);
}
