/* What the launcher tells of the hosts: the list that it was given, and its output. */
#include "state.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define NAME_BYTES 256
#define KEPT_LINES 12

/* What Open MPI's daemons print with orte_debug_daemons. */
#define DAEMON_MARK "] checking in as pid "
#define DAEMON_HOST " on host "
#define DAEMON_CHATTER "] orted"

/* Adds the names that begin with `done` and go on as the pattern from `at` to `end`. */
static bool expand(struct rw_sweep *sweep, const char *done, const char *at, const char *end,
                   rw_name_list *names)
{
    char name[NAME_BYTES];
    const char *open = memchr(at, '[', (size_t)(end - at));
    int length = snprintf(name, sizeof(name), "%s%.*s", done, (int)((open ? open : end) - at), at);
    if (length >= NAME_BYTES - 16 || names->count >= RW_MAX_SWEPT_RANKS)
        return false;
    if (!open) {
        for (size_t i = names->count; i-- > 0 && names->count - i < NAME_BYTES;)
            length = strcmp(names->items[i], name) == 0 ? 0 : length;
        if (length)
            RW_PUSH(*names, rw_sweep_text(sweep, name));
        return true;
    }
    const char *close = memchr(open, ']', (size_t)(end - open));
    for (char *next = (char *)open; close && next < close;) {
        const char *from = next + 1;
        long first = strtol(from, &next, 10), last = first;
        int width = (int)(next - from);
        if (*next == '-')
            last = strtol(next + 1, &next, 10);
        if (!isdigit((unsigned char)*from) || width > 9 || last < first ||
            last - first > RW_MAX_SWEPT_RANKS || (*next != ',' && next != close))
            return false;
        for (long number = first; number <= last; number++) {
            snprintf(name + length, sizeof(name) - (size_t)length, "%0*ld", width, number);
            if (!expand(sweep, name, close + 1, end, names))
                return false;
        }
    }
    return close != NULL;
}

bool rw_expand_hosts(struct rw_sweep *sweep, const char *list, rw_name_list *names)
{
    while (*list) {
        const char *end = list;
        for (bool inside = false; *end && (inside || *end != ','); end++)
            inside = *end == '[' || (inside && *end != ']');
        const char *slots = memchr(list, ':', (size_t)(end - list));
        if (!expand(sweep, "", list, slots ? slots : end, names))
            return false;
        list = end + (*end == ',');
    }
    return true;
}

bool rw_same_host(const char *listed, const char *name)
{
    size_t length = isdigit((unsigned char)*listed) ? strlen(listed) : strcspn(listed, ".");
    return strncasecmp(listed, name, length) == 0 && (!name[length] || name[length] == '.');
}

static void take_notice(struct rw_sweep *sweep, const char *words)
{
    char name[NAME_BYTES];
    size_t length = strcspn(words, " ");
    snprintf(name, sizeof(name), "%.*s", (int)length, words);
    struct rw_hearsay notice = {rw_sweep_text(sweep, name),
                                rw_sweep_text(sweep, words + length + (words[length] == ' '))};
    bool unanswered = strstr(notice.text, RW_PROBE_UNANSWERED) != NULL;
    struct rw_swept *host = rw_sweep_find(sweep, notice.host);
    if (host && !unanswered)
        host->ending = notice.text;
    sweep->ended_probes += !host && !unanswered;
    for (size_t i = 0; i < sweep->notices.count; i++)
        if (strcmp(sweep->notices.items[i].host, notice.host) == 0)
            return;
    RW_PUSH(sweep->notices, notice);
}

static void keep_line(struct rw_sweep *sweep, const char *line)
{
    rw_name_list *lines = &sweep->first_lines;
    if (!line[strspn(line, "- \t\r")] || lines->count == KEPT_LINES)
        return;
    RW_PUSH(*lines, rw_printable(line + strspn(line, " \t"), NAME_BYTES));
}

bool rw_sweep_overhear(struct rw_sweep *sweep, const char *line)
{
    const char *mark = strstr(line, RW_PROBE_MARK), *daemon = strstr(line, DAEMON_MARK);
    daemon = daemon ? strstr(daemon, DAEMON_HOST) : NULL;
    /* A shell's complaint about the probe has its whole path. */
    if (mark && mark > line && mark[-1] == '/')
        mark = NULL;
    if (sweep->ended || sweep->notices.count + sweep->daemons.count >= RW_MAX_SWEPT_RANKS)
        return true;
    if (mark)
        take_notice(sweep, mark + strlen(RW_PROBE_MARK));
    else if (daemon)
        RW_PUSH(sweep->daemons, rw_sweep_text(sweep, daemon + strlen(DAEMON_HOST)));
    else if (!strstr(line, DAEMON_CHATTER))
        keep_line(sweep, line);
    return mark || daemon || strstr(line, DAEMON_CHATTER);
}
