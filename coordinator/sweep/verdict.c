#include "verdict.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LISTED_NAMES 6

/* Of one kind. The rest share one gap. */
#define MOST_REMARKS 12

static void add_remark(struct rw_verdict *verdict, const char *host, struct rw_remark said)
{
    struct rw_remark *found = NULL;
    for (size_t i = 0, of_kind = 0; i < verdict->remarks.count && !found; i++) {
        struct rw_remark *remark = &verdict->remarks.items[i];
        if (strcmp(remark->kind, said.kind) != 0 || remark->limits != said.limits)
            continue;
        if (strcmp(remark->text, said.text) == 0) {
            found = remark;
        } else if (++of_kind == MOST_REMARKS) {
            said.text = "more of the same kind";
            said.whole = false;
        }
    }
    if (!found) {
        said.text = rw_draft_text(verdict->draft, "%s", said.text);
        RW_PUSH(verdict->remarks, said);
        found = &verdict->remarks.items[verdict->remarks.count - 1];
    }
    if (!found->hosts.count || found->hosts.items[found->hosts.count - 1] != host)
        RW_PUSH(found->hosts, host);
    if (said.limits)
        rw_map_put(&verdict->in_doubt, rw_mix_text(0, host), verdict);
}

void rw_remark(struct rw_verdict *verdict, const char *host, const char *kind, bool limits,
               const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    add_remark(verdict, host, (struct rw_remark){.kind = kind, .text = text, .limits = limits});
}

void rw_remark_on_pair(struct rw_verdict *verdict, const char *host, const char *text)
{
    add_remark(
        verdict, host,
        (struct rw_remark){.kind = "unsettled", .text = text, .limits = true, .whole = true});
}

char *rw_list_names(struct rw_draft *draft, const char *const *names, size_t count)
{
    size_t listed = count > LISTED_NAMES ? LISTED_NAMES - 1 : count;
    char *text = rw_draft_text(draft, "%s", names[0]);
    for (size_t i = 1; i < listed; i++)
        text = rw_draft_text(draft, "%s%s%s", text, i + 1 == count ? " and " : ", ", names[i]);
    return listed < count ? rw_draft_text(draft, "%s and %zu more", text, count - listed) : text;
}

void rw_remarks_to_gaps(struct rw_verdict *verdict)
{
    struct rw_draft *draft = verdict->draft;
    for (size_t i = 0; i < verdict->remarks.count; i++) {
        struct rw_remark *remark = &verdict->remarks.items[i];
        size_t count = remark->hosts.count;
        const char *hosts = count > 2 && count == verdict->sweep->hosts.count
                                ? "each host"
                                : rw_list_names(draft, remark->hosts.items, count);
        rw_draft_gap(draft, remark->kind, remark->limits,
                     remark->whole ? rw_draft_text(draft, "%s", remark->text)
                                   : rw_draft_text(draft, "On %s, %s.", hosts, remark->text));
        free(remark->hosts.items);
    }
    free(verdict->remarks.items);
}

Rw__Finding *rw_blame_host(struct rw_verdict *verdict, const char *host, const char *cause,
                           enum rw_severity severity, const char *suggestion)
{
    struct rw_draft *draft = verdict->draft;
    Rw__Finding *finding = rw_draft_finding(draft, "unhealthy_host", severity);
    finding->cause = rw_draft_text(draft, "%s", cause);
    finding->suggestion = rw_draft_text(draft, "%s", suggestion);
    if (host)
        RW_APPEND(draft, finding, hosts, rw_draft_text(draft, "%s", host));
    return finding;
}
