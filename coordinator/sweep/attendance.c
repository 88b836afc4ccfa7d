/* Hosts whose probe never came. */
#include "verdict.h"

#include <string.h>

#define QUOTE_BYTES 600

static bool all_listed(const struct rw_sweep *sweep, const rw_name_list *listed, bool *seen)
{
    RW_EACH_HOST (sweep, host) {
        bool found = false;
        for (size_t i = 0; i < listed->count && !found; i++) {
            found = rw_same_host(listed->items[i], host->name) ||
                    (host == sweep->hosts.items[0] && strcmp(listed->items[i], "localhost") == 0);
            for (size_t j = 0; j < host->hello->n_interfaces && !found; j++) {
                const char *address = host->hello->interfaces[j]->address;
                found = address && strcmp(address, listed->items[i]) == 0;
            }
            seen[i] |= found;
        }
        if (!found)
            return false;
    }
    return true;
}

static bool has_notice(const struct rw_sweep *sweep, const char *listed)
{
    for (size_t i = 0; i < sweep->notices.count; i++)
        if (rw_same_host(listed, sweep->notices.items[i].host))
            return true;
    return false;
}

static void blame_absent(struct rw_verdict *verdict, const char *host, const char *description)
{
    Rw__Finding *finding = rw_blame_host(verdict, host, "absent", RW_HIGH, RW_SILENCE_ADVICE);
    finding->title = rw_draft_text(verdict->draft, "%s never started its probe", host);
    finding->description = rw_draft_text(verdict->draft, "%s", description);
}

/* The list counts only if it is the one that the launcher used, under the hosts' own names. */
static void name_from_list(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    const Rw__ProbeHello *hello = sweep->hosts.items[0]->hello;
    rw_name_list listed = {0};
    if (sweep->config.host_list && rw_expand_hosts(sweep, sweep->config.host_list, &listed) &&
        listed.count == (hello->has_hosts ? hello->hosts : sweep->expected_ranks)) {
        bool *seen = rw_calloc(listed.count + 1, sizeof(*seen));
        bool sound = all_listed(sweep, &listed, seen);
        for (size_t i = 0; sound && i < listed.count; i++)
            if (!seen[i] && !has_notice(sweep, listed.items[i]))
                blame_absent(verdict, listed.items[i],
                             "The launcher was to start a probe there, and none called in.");
        free(seen);
    }
    free(listed.items);
}

static void name_from_notices(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    for (size_t i = 0; i < sweep->notices.count; i++) {
        const struct rw_hearsay *notice = &sweep->notices.items[i];
        if (rw_sweep_find(sweep, notice->host))
            continue;
        bool unanswered = strstr(notice->text, RW_PROBE_UNANSWERED) != NULL;
        Rw__Finding *finding = rw_blame_host(
            verdict, notice->host, unanswered ? "network" : "absent", RW_HIGH,
            unanswered ? "check the host's routes and firewall, or give --address and --port"
                       : "check that rankwatch is installed there, at the same path");
        finding->title = rw_draft_text(verdict->draft,
                                       unanswered ? "%s cannot reach the sweep, as the others can"
                                                  : "%s cannot run its probe",
                                       notice->host);
        finding->description = rw_draft_text(verdict->draft, "Its probe %s.", notice->text);
    }
}

static void list_missing_ranks(struct rw_verdict *verdict, Rw__Finding *finding)
{
    const struct rw_sweep *sweep = verdict->sweep;
    bool *seen = rw_calloc(sweep->expected_ranks, sizeof(*seen));
    size_t cursor = 0;
    for (const struct rw_member *member; (member = rw_map_next(&sweep->members, &cursor));)
        if (member->hello->rank < sweep->expected_ranks)
            seen[member->hello->rank] = true;
    for (uint32_t rank = 0; rank < sweep->expected_ranks; rank++)
        if (!seen[rank])
            RW_APPEND(verdict->draft, finding, ranks, (int32_t)rank);
    free(seen);
}

/* The launcher counts ranks by its own idea of a host, which RANKWATCH_HOST can split. */
static void name_from_counts(struct rw_verdict *verdict)
{
    const struct rw_sweep *sweep = verdict->sweep;
    int64_t lacking = 0;
    RW_EACH_HOST (sweep, host)
        lacking += rw_max(0, (int64_t)host->hello->ranks_here - (int64_t)host->members.count);
    if (sweep->members.count + (size_t)lacking > sweep->expected_ranks)
        return;
    RW_EACH_HOST (sweep, host) {
        if (host->members.count < host->hello->ranks_here && !host->ending)
            blame_absent(verdict, host->name,
                         rw_draft_text(verdict->draft, "Only %zu of its %u ranks called in.",
                                       host->members.count, host->hello->ranks_here));
    }
}

/* What keeps most hosts away is a fault of the setup, such as a firewall on this machine. */
static void excuse_majority(struct rw_verdict *verdict)
{
    struct rw_draft *draft = verdict->draft;
    Rw__Report *report = draft->report;
    const char **names = rw_calloc(report->n_findings, sizeof(*names));
    size_t unreached = 0, present = verdict->sweep->hosts.count;
    for (size_t i = 0; i < report->n_findings; i++) {
        names[i] = report->findings[i]->hosts[0];
        unreached += strcmp(report->findings[i]->cause, "network") == 0;
    }
    if (report->n_findings > present || unreached >= present) {
        const Rw__Finding *first = report->findings[0];
        rw_draft_gap(
            draft, "missing_ranks", true,
            rw_draft_text(draft, "Too many hosts are missing to blame any: %s. On %s: %s Try: %s.",
                          rw_list_names(draft, names, report->n_findings), names[0],
                          first->description, first->suggestion));
        report->n_findings = 0;
        verdict->broken = true;
    }
    free(names);
}

/* It makes the report's first findings. */
static void judge_missing(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    struct rw_draft *draft = verdict->draft;
    int64_t until_ns = sweep->launcher_ended ? sweep->launcher_ended_ns : sweep->now_ns;
    bool missing = sweep->members.count < sweep->expected_ranks;
    bool overdue = missing && until_ns - sweep->arrived_ns >= RW_LOST_NS && !sweep->other_version;
    name_from_notices(verdict);
    if (overdue) {
        name_from_list(verdict);
        name_from_counts(verdict);
    }
    if (draft->report->n_findings) {
        excuse_majority(verdict);
    } else if (overdue) {
        Rw__Finding *finding =
            rw_blame_host(verdict, NULL, "absent", RW_HIGH,
                          "compare the hosts in this report with the launcher's");
        list_missing_ranks(verdict, finding);
        finding->title = rw_draft_text(draft, "%s never started a probe",
                                       rw_say_ranks(finding->ranks, finding->n_ranks).text);
        finding->description = rw_draft_text(draft, "The launcher does not say on which host.");
    } else if (missing) {
        verdict->broken = true;
        rw_draft_gap(draft, "missing_ranks", true,
                     rw_draft_text(draft, "Only %zu of %u ranks had joined when the sweep ended.",
                                   sweep->members.count, sweep->expected_ranks));
    }
}

static bool has_daemon(const struct rw_sweep *sweep, const char *listed)
{
    bool found = strcmp(listed, "localhost") == 0 ||
                 (sweep->config.own_host && rw_same_host(listed, sweep->config.own_host));
    for (size_t i = 0; i < sweep->daemons.count && !found; i++)
        found = rw_same_host(listed, sweep->daemons.items[i]);
    return found;
}

static bool is_complained_of(const struct rw_sweep *sweep, const char *host)
{
    for (size_t i = 0; i < sweep->first_lines.count; i++) {
        const char *line = sweep->first_lines.items[i], *at = strstr(line, host);
        if (strncmp(line, "ssh:", strlen("ssh:")) == 0 && at && at > line && at[-1] == ' ' &&
            strchr(" :", at[strlen(host)]))
            return true;
    }
    return false;
}

/* Open MPI starts no rank until it has a daemon on each host. If it gives up at once, the daemons
 * that are missing may only be late. */
static void name_from_daemons(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    rw_name_list listed = {0};
    size_t started = 0;
    if (sweep->config.host_list && rw_expand_hosts(sweep, sweep->config.host_list, &listed))
        for (size_t i = 0; i < listed.count; i++)
            started += has_daemon(sweep, listed.items[i]);
    bool waited = !sweep->launcher_ended && sweep->now_ns >= sweep->config.deadline_ns &&
                  2 * started >= listed.count;
    for (size_t i = 0; sweep->daemons.count && started >= sweep->daemons.count && i < listed.count;
         i++)
        if (!has_daemon(sweep, listed.items[i]) &&
            (waited || is_complained_of(sweep, listed.items[i])))
            blame_absent(
                verdict, listed.items[i],
                "The launcher could not start its daemon there, as it did elsewhere, and so "
                "started no probe on any host. Sweep again without this one.");
    free(listed.items);
}

static char *quote_launcher(struct rw_verdict *verdict)
{
    const struct rw_sweep *sweep = verdict->sweep;
    struct rw_draft *draft = verdict->draft;
    char *text = rw_draft_text(draft, "%s", "");
    for (size_t i = 0; i < sweep->first_lines.count && strlen(text) < QUOTE_BYTES; i++)
        text = rw_draft_text(draft, "%s%s %s", text,
                             i ? "" : " It said:", sweep->first_lines.items[i]);
    return text;
}

static void explain_empty_sweep(struct rw_verdict *verdict)
{
    const struct rw_sweep *sweep = verdict->sweep;
    struct rw_draft *draft = verdict->draft;
    char *why;
    if (sweep->notices.count)
        why = rw_draft_text(
            draft, "that on %s %s%s", sweep->notices.items[0].host, sweep->notices.items[0].text,
            strstr(sweep->notices.items[0].text, RW_PROBE_UNANSWERED) ? "; see --address and --port"
                                                                      : "");
    else if (sweep->launcher_ended)
        why = rw_draft_text(draft, "the launcher ended with status %d", sweep->launcher_status);
    else
        why = rw_draft_text(draft, "the launcher had started none after %.0f s; see --timeout",
                            (double)(sweep->now_ns - sweep->config.began_ns) / RW_SECOND);
    rw_draft_gap(draft, "no_probes", true, rw_draft_text(draft, "No probe called in: %s.", why));
    verdict->broken = true;
    name_from_daemons(verdict);
}

void rw_judge_attendance(struct rw_verdict *verdict)
{
    const struct rw_sweep *sweep = verdict->sweep;
    struct rw_draft *draft = verdict->draft;
    if (sweep->other_version)
        rw_draft_gap(draft, "other_version", true,
                     rw_draft_text(draft, "Some hosts have another version of rankwatch, and were "
                                          "left out."));
    if (sweep->hosts.count) {
        judge_missing(verdict);
        rw_judge_leavers(verdict);
    } else {
        explain_empty_sweep(verdict);
    }
    if (verdict->broken && sweep->first_lines.count)
        rw_draft_gap(draft, "launcher", false,
                     rw_draft_text(draft, "The launcher %s.%s",
                                   sweep->launcher_ended ? "ended early" : "had not ended",
                                   quote_launcher(verdict)));
}
