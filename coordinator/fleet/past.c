/* The figures of earlier sweeps, for the next to compare with. */
#include "database.h"
#include "lists.h"
#include "map.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

/* A host that none of so many sweeps has seen is new. */
#define SWEEPS_SEARCHED 500

struct host_past {
    char *name;
    size_t count;
    const char *figures[RW_FLEET_PAST_SWEEPS];
};

struct rw_fleet_past {
    struct rw_arena arena;
    struct rw_map hosts;
};

struct rw_fleet_past *rw_fleet_past_read(const char *state, const char *const *hosts,
                                         const char *const *setups, size_t count,
                                         struct rw_fleet_error *error)
{
    struct rw_fleet_past *past = rw_calloc(1, sizeof(*past));
    struct stat status;
    if (stat(state, &status) < 0)
        return past;
    struct rw_database database;
    rw_database_begin(&database, state, RW_TO_READ, error);
    sqlite3_stmt *latest = rw_database_prepare(
        &database,
        "SELECT launch FROM launches WHERE sweep ORDER BY ended_unix_s DESC, launch DESC");
    int64_t sweeps[SWEEPS_SEARCHED];
    size_t sweep_count = 0;
    while (sweep_count < SWEEPS_SEARCHED && rw_database_step(&database, latest))
        sweeps[sweep_count++] = sqlite3_column_int64(latest, 0);

    sqlite3_stmt *passed = rw_database_prepare(
        &database, "SELECT figures FROM results WHERE launch = ?1 AND host = ?2 AND setup = ?3"
                   " AND NOT EXISTS (SELECT 1 FROM faults WHERE launch = ?1 AND host = ?2)");
    for (size_t i = 0; i < count; i++) {
        struct host_past own = {.name = rw_arena_text(&past->arena, hosts[i])};
        for (size_t j = 0; j < sweep_count && own.count < RW_FLEET_PAST_SWEEPS; j++) {
            rw_database_bind(passed, "itt", sweeps[j], hosts[i], setups[i] ? setups[i] : "");
            if (rw_database_step(&database, passed))
                own.figures[own.count++] = rw_database_text(passed, 0, &past->arena);
        }
        rw_map_put(&past->hosts, rw_mix_text(0, hosts[i]),
                   rw_arena_copy(&past->arena, &own, sizeof(own)));
    }
    if (rw_database_end(&database))
        return past;
    rw_fleet_past_destroy(past);
    return NULL;
}

void rw_fleet_past_destroy(struct rw_fleet_past *past)
{
    if (!past)
        return;
    rw_map_clear(&past->hosts, NULL);
    rw_arena_clear(&past->arena);
    free(past);
}

size_t rw_fleet_past_values(const struct rw_fleet_past *past, const char *host, const char *figure,
                            double values[RW_FLEET_PAST_SWEEPS])
{
    const struct host_past *own = past ? rw_map_get(&past->hosts, rw_mix_text(0, host)) : NULL;
    size_t count = 0;
    for (size_t i = 0; own && strcmp(own->name, host) == 0 && i < own->count; i++)
        count += !isnan(values[count] = rw_figure_in(own->figures[i], figure));
    return count;
}
