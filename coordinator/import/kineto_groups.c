#include "bounds.h"
#include "kineto.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MAX_GROUPS 65536
#define MAX_GUESSES 16

/* Of all groups in a file that give only a first rank and a stride. Further ones are unknown. */
#define MAX_STRIDED_MEMBERS (1 << 22)

/* An array, or its text. PyTorch shortens a long one to "[0, 1, ..., 63]". */
static void read_ranks(struct rw_kineto_group *told, const struct rw_value *list)
{
    for (const struct rw_value *item = rw_value_first(list); item; item = item->next)
        RW_PUSH(told->ranks, (int32_t)rw_value_count(item, RW_MAX_RANKS, RW_UNKNOWN));
    const char *text = rw_value_text(list, "");
    for (char *at = (char *)text; *at;) {
        if (isdigit((unsigned char)*at))
            RW_PUSH(told->ranks, (int32_t)rw_min(strtoll(at, &at, 10), RW_MAX_RANKS));
        else
            at++;
    }
    if (!strstr(text, "..."))
        return;
    const int32_t *ranks = told->ranks.items;
    size_t count = told->ranks.count;
    int64_t stride = count > 2 ? ranks[1] - ranks[0] : 0;
    bool even = stride > 0 && (ranks[count - 1] == ranks[0] + (told->size - 1) * stride);
    for (size_t i = 1; even && i + 1 < count; i++)
        even = ranks[i] - ranks[i - 1] == stride;
    if (even) {
        told->first = ranks[0];
        told->stride = stride;
    }
    told->ranks.count = 0;
}

static const char *text_of(struct rw_kineto_file *file, const struct rw_value *value)
{
    const char *text = rw_value_text(value, "");
    return *text ? rw_timeline_text(file->timeline, text) : NULL;
}

void rw_kineto_list_group(struct rw_kineto_file *file, const struct rw_value *entry)
{
    if (file->listed_groups.count == MAX_GROUPS)
        return;
    struct rw_kineto_group *told = rw_calloc(1, sizeof(*told));
    told->name = text_of(file, rw_value_get(entry, "pg_name"));
    told->description = text_of(file, rw_value_get(entry, "pg_desc"));
    told->size = rw_value_count(rw_value_get(entry, "pg_size"), RW_MAX_RANKS, RW_UNKNOWN);
    told->first = told->stride = RW_UNKNOWN;
    read_ranks(told, rw_value_get(entry, "ranks"));
    RW_PUSH(file->listed_groups, told);
}

struct rw_kineto_group *rw_kineto_group_of(struct rw_kineto_file *file, const struct rw_value *args)
{
    const struct rw_value *name = rw_value_get(args, "Process Group Name");
    const struct rw_value *ranks = rw_value_get(args, "Process Group Ranks");
    name = name ? name : rw_value_get(args, "Process Group ID");
    struct rw_kineto_group read = {
        .name = text_of(file, name),
        .description = text_of(file, rw_value_get(args, "Process Group Description")),
        .size = rw_value_count(rw_value_get(args, "Group size"), RW_MAX_RANKS, RW_UNKNOWN),
        .first = rw_value_count(rw_value_get(args, "Global rank start"), RW_MAX_RANKS, RW_UNKNOWN),
        .stride =
            rw_value_count(rw_value_get(args, "Global rank stride"), RW_MAX_RANKS, RW_UNKNOWN)};
    if (!read.name && !ranks && read.size == RW_UNKNOWN)
        return NULL;
    uint64_t key = rw_mix(rw_mix(rw_mix((uintptr_t)read.name, read.size), read.first), read.stride);
    key = rw_mix_text(key, rw_value_text(ranks, ""));
    for (const struct rw_value *item = rw_value_first(ranks); item; item = item->next)
        key = rw_mix_text(rw_mix(key, 0), item->text);
    struct rw_kineto_group *told = rw_map_get(&file->groups, key);
    if (told || file->groups.count == MAX_GROUPS)
        return told;
    told = rw_calloc(1, sizeof(*told));
    *told = read;
    read_ranks(told, ranks);
    rw_map_put(&file->groups, key, told);
    return told;
}

/* Whether they are different ranks of the job, with the file's own among them. */
static bool are_members(const struct rw_kineto_file *file, const int32_t *ranks, size_t count)
{
    struct rw_map seen = {0};
    bool sound = true;
    for (size_t i = 0; sound && i < count; i++) {
        sound = ranks[i] >= 0 && ranks[i] < file->world_size && !rw_map_get(&seen, ranks[i]);
        rw_map_put(&seen, ranks[i], &seen);
    }
    sound = sound && rw_map_get(&seen, file->rank);
    rw_map_clear(&seen, NULL);
    return sound;
}

static struct rw_trace_group *make_group(struct rw_kineto_file *file, struct rw_kineto_group *told)
{
    if (told->ranks.count == 0 && told->size == file->world_size)
        told->first = 0, told->stride = 1;
    if (told->ranks.count == 0 && told->size == 1)
        told->first = file->rank, told->stride = 1;
    if (told->ranks.count == 0 && told->first >= 0 && told->stride > 0 &&
        told->first + (told->size - 1) * told->stride < file->world_size &&
        (file->strided_members += told->size) <= MAX_STRIDED_MEMBERS)
        for (int64_t i = 0; i < told->size; i++)
            RW_PUSH(told->ranks, (int32_t)(told->first + i * told->stride));
    if ((told->size > 0 && told->size != (int64_t)told->ranks.count) ||
        !are_members(file, told->ranks.items, told->ranks.count))
        return NULL;

    const char *name = told->name ? told->name : "", *description = told->description;
    bool whole = (int64_t)told->ranks.count == file->world_size;
    char label[RW_MAX_TEXT_BYTES];
    if (whole &&
        (!*name || !strcmp(name, "0") || (description && !strcmp(description, "default_pg"))))
        snprintf(label, sizeof(label), "world");
    else if (description && strcmp(description, "undefined") != 0)
        snprintf(label, sizeof(label), "%s", description);
    else
        snprintf(label, sizeof(label), "%s%.40s", *name ? "group " : "", name);
    return rw_timeline_group(file->timeline, name, label, told->ranks.items, told->ranks.count);
}

struct rw_trace_group *rw_kineto_resolve(struct rw_kineto_file *file, struct rw_kineto_group *told)
{
    if (!told || told->resolved)
        return told ? told->group : NULL;
    told->resolved = true;
    /* The header has a group's ranks in full. Without a name, its size may tell which it is. */
    struct rw_kineto_group *listed = NULL;
    size_t fitting = 0;
    for (size_t i = 0; told->ranks.count == 0 && i < file->listed_groups.count; i++) {
        struct rw_kineto_group *other = file->listed_groups.items[i];
        if (other != told && (told->size == RW_UNKNOWN || told->size == other->size) &&
            (told->name ? told->name == other->name : told->first == RW_UNKNOWN)) {
            listed = other;
            fitting++;
        }
    }
    told->group = fitting == 1 ? rw_kineto_resolve(file, listed) : NULL;
    return told->group = told->group ? told->group : make_group(file, told);
}

static bool same_members(const struct rw_trace_group *a, const struct rw_trace_group *b)
{
    if (a->size != b->size || !a->members || !b->members)
        return a->size == b->size && a->members == b->members;
    return memcmp(a->members, b->members, a->size * sizeof(*a->members)) == 0;
}

void rw_kineto_guess_groups(struct rw_kineto_file *file)
{
    struct rw_track *track = file->track;
    track->groups_listed |= file->listed_groups.count > 0;
    for (size_t i = 0; i < file->listed_groups.count && track->guesses.count < MAX_GUESSES; i++) {
        struct rw_trace_group *group = rw_kineto_resolve(file, file->listed_groups.items[i]);
        bool known = !group || group->size == 1;
        for (size_t j = 0; !known && j < track->guesses.count; j++)
            known = same_members(group, track->guesses.items[j]);
        if (!known)
            RW_PUSH(track->guesses, group);
    }
}

static void free_group(void *pointer)
{
    struct rw_kineto_group *told = pointer;
    free(told->ranks.items);
    free(told);
}

void rw_kineto_clear_groups(struct rw_kineto_file *file)
{
    for (size_t i = 0; i < file->listed_groups.count; i++)
        free_group(file->listed_groups.items[i]);
    free(file->listed_groups.items);
    rw_map_clear(&file->groups, free_group);
}
