#include "perfetto.pb-c.h"
#include "random.h"
#include "row.h"
#include "unit.h"

#include <string.h>

#define MOST_BARS 3000
#define MOST_TRACKS 300
#define MOST_DEPTH 64

/* Each bar's number is its one fact, by which it is found again. */
struct fixture {
    struct rw_packets packets;
    char *bytes;
    size_t length;
    struct rw_row *row;
    size_t count;
    struct rw_extent given[MOST_BARS];
    struct rw_extent found[MOST_BARS];
    size_t depths[MOST_BARS];
};

static struct fixture *begin(void)
{
    struct fixture *fixture = rw_calloc(1, sizeof(*fixture));
    fixture->packets.out = open_memstream(&fixture->bytes, &fixture->length);
    fixture->row = rw_row_create(&fixture->packets, 0, "thread", 0);
    return fixture;
}

/* Times are in units that survive the journal's rounding. */
static void add(struct fixture *fixture, int64_t from, int64_t to, uint32_t depth, int64_t skew_ns)
{
    struct rw_extent own = {1024 * from, 1024 * to};
    fixture->given[fixture->count] = own;
    struct rw_bar *bar = rw_bar_create(
        "bar", own, (struct rw_extent){own.begin_ns + skew_ns, own.end_ns + skew_ns}, 1);
    bar->depth = depth;
    rw_bar_number(bar, "number", (int64_t)fixture->count++);
    rw_row_add(fixture->row, bar);
}

/* Pairs begins and ends as Perfetto does. Returns the number of tracks. */
static uint64_t read_back(struct fixture *fixture)
{
    static struct {
        uint64_t time_ns;
        size_t depth;
        int64_t open[MOST_DEPTH];
    } tracks[MOST_TRACKS];
    memset(tracks, 0, sizeof(tracks));
    rw_packets_clear(&fixture->packets);
    fclose(fixture->packets.out);
    const uint8_t *bytes = (const uint8_t *)fixture->bytes;
    for (size_t at = 0; at < fixture->length; at += 2 + bytes[at + 1]) {
        Pf__Packet *packet = pf__packet__unpack(NULL, bytes[at + 1], bytes + at + 2);
        assert_non_null(packet);
        const Pf__Event *event = packet->event;
        if (event) {
            __auto_type track = &tracks[event->track];
            assert_true(packet->timestamp >= track->time_ns);
            track->time_ns = packet->timestamp;
            if (event->n_annotations) {
                int64_t number = event->annotations[0]->number;
                fixture->found[number].begin_ns = (int64_t)packet->timestamp;
                fixture->depths[number] = track->depth;
                track->open[track->depth++] = number;
            } else {
                assert_true(track->depth > 0);
                fixture->found[track->open[--track->depth]].end_ns = (int64_t)packet->timestamp;
            }
        }
        pf__packet__free_unpacked(packet, NULL);
    }
    for (size_t i = 0; i < MOST_TRACKS; i++)
        assert_int_equal(tracks[i].depth, 0);
    free(fixture->bytes);
    return fixture->packets.tracks;
}

static void any_bars_keep_their_times_however_few_are_held(void **state)
{
    (void)state;
    uint64_t random = 0;
    for (size_t most = 4; most <= 4096; most *= 32) {
        struct fixture *fixture = begin();
        for (int64_t end = 100; fixture->count < MOST_BARS; end += random_bits(&random) % 3) {
            int64_t length = (int64_t)(random_bits(&random) % (fixture->count % 9 ? 3 : 60));
            add(fixture, end - length, end, fixture->count % 2 ? RW_LEAF : 0, 0);
            rw_row_trim(fixture->row, most, INT64_MAX);
            assert_true(fixture->row->held.count <= most);
        }
        assert_int_equal(rw_row_finish(fixture->row), 0);
        read_back(fixture);
        assert_memory_equal(fixture->found, fixture->given, sizeof(fixture->given));
        free(fixture);
    }
}

static void bars_with_the_same_ends_nest_though_the_offset_changes(void **state)
{
    (void)state;
    struct fixture *fixture = begin();
    add(fixture, 10, 20, RW_LEAF, 0);
    add(fixture, 10, 20, 1, 300);
    add(fixture, 10, 20, 0, -300);
    assert_int_equal(rw_row_finish(fixture->row), 0);
    assert_int_equal(read_back(fixture), 1);
    assert_memory_equal(fixture->depths, ((size_t[]){2, 1, 0}), 3 * sizeof(size_t));
    free(fixture);
}

static void bars_past_the_last_lane_are_counted(void **state)
{
    (void)state;
    struct fixture *fixture = begin();
    for (int i = 0; i < 260; i++)
        add(fixture, 1 + i, 1000 + i, RW_LEAF, 0);
    assert_int_equal(rw_row_finish(fixture->row), 4);
    assert_int_equal(read_back(fixture), 256);
    free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bars_keep_their_times_however_few_are_held),
        cmocka_unit_test(bars_with_the_same_ends_nest_though_the_offset_changes),
        cmocka_unit_test(bars_past_the_last_lane_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
