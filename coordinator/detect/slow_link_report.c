/* Puts slow links into words. */
#include "slow_link.h"

#include "detector.h"

#include <math.h>
#include <stdio.h>

/* A host is a culprit if it was blamed for this long, or half as long as any. */
#define BLAMED_NS 2e9

#define TOLD_HOSTS 3

/* Of the run, in which transfer must be heavy before a user would ask whose link it is. */
#define HEAVY_PART 0.25

static struct rw_words say_rate(double bytes_per_s)
{
    static const char *const units[] = {"kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"};
    double value = bytes_per_s * 8 / 1000;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < RW_COUNT_OF(units); unit++)
        value /= 1000;
    struct rw_words words;
    snprintf(words.text, sizeof(words.text), "%.3g %s", value, units[unit]);
    return words;
}

static struct rw_words say_ns(double ns)
{
    return rw_say_seconds(ns / RW_SECOND);
}

static const char *say_ways(const struct rw_suspicion *suspicion)
{
    return !suspicion->ways[RW_IN]   ? "sends"
           : suspicion->ways[RW_OUT] ? "sends and receives"
                                     : "receives";
}

static char *say_tcp(struct rw_draft *draft, const char *place, const struct rw_suspicion *own)
{
    static const char *const seconds[RW_WITNESSES] = {
        [RW_BY_LIMIT] = " Its own queue holds the packets back.",
        [RW_BY_ROUTES] = " The calls that are slow all pass through it.",
        [RW_BY_ERRORS] = " It alone counts errors.",
        [RW_BY_PROBES] = " Its clock probes are delayed in the same direction."};
    return rw_draft_text(
        draft, "%s %s the job's data at %s%s; between other hosts it moves at %s.%s", place,
        say_ways(own), say_rate(own->own).text,
        own->witness == RW_BY_LOSS ? ", as packets are lost" : "", say_rate(own->usual).text,
        seconds[own->second] ? seconds[own->second] : "");
}

static char *say_evidence(struct rw_draft *draft, const struct rw_slow_links *links,
                          const struct rw_net_host *host)
{
    const struct rw_suspicion *own = &links->culprits.items[host->index].suspicion;
    const char *place =
        own->link ? rw_draft_text(draft, "%s of %s", own->link->name, host->name) : host->name;
    switch (own->witness) {
    case RW_BY_LIMIT:
        return rw_draft_text(draft, "A queue on %s limits it to %s; the other hosts have %s.",
                             place, say_rate(own->own).text,
                             isfinite(own->usual) ? say_rate(own->usual).text : "no such limit");
    case RW_BY_SPEED:
        return rw_draft_text(draft, "%s runs at %s; the other hosts have %s.", place,
                             say_rate(own->own).text, say_rate(own->usual).text);
    case RW_BY_ROUTES:
        return rw_draft_text(
            draft, "Calls that pass through %s take %s (%s), and like calls elsewhere %s.", place,
            say_ns(own->own).text, links->route, say_ns(own->usual).text);
    case RW_BY_ERRORS:
        return rw_draft_text(draft,
                             "%s counts %.0f errors a second, and no other host's link does.",
                             place, own->own);
    case RW_BY_PROBES:
        return rw_draft_text(draft, "Clock probes that %s %s are delayed by %s; the others' by %s.",
                             place, say_ways(own), say_ns(own->own).text, say_ns(own->usual).text);
    default:
        return say_tcp(draft, place, own);
    }
}

static char *say_what_to_try(struct rw_draft *draft, const struct rw_net_host *host,
                             const struct rw_suspicion *own)
{
    if (!own->link)
        return rw_draft_text(draft, "check the links of %s, or run without it", host->name);
    const char *name = own->link->name;
    if (own->witness == RW_BY_LIMIT || own->second == RW_BY_LIMIT)
        return rw_draft_text(draft,
                             "lift the limit on %s (see `tc qdisc show dev %s`), or run without %s",
                             host->name, name, host->name);
    return rw_draft_text(draft, "check the cable and switch port of %s on %s%s, or run without %s",
                         name, host->name,
                         own->witness == RW_BY_SPEED || own->witness == RW_BY_ERRORS
                             ? ""
                             : ", and what else uses that link",
                         host->name);
}

/* Starts a finding with its steps and cost, and that in words as its description. */
static Rw__Finding *add_finding(const struct rw_episodes *episodes, const struct rw_window *window,
                                struct rw_draft *draft)
{
    const struct rw_span *span = &episodes->counted;
    double share = rw_episodes_share(episodes, window), steps = (double)span->steps;
    double transfer_ns = span->sums[RW_LINK_TRANSFER_NS], normal_ns = transfer_ns - span->cost_ns;
    Rw__Finding *finding = rw_draft_finding(draft, "slow_link", rw_severity_of(share));
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    rw_draft_metric(draft, finding, "transfer_s", rw_seconds(transfer_ns / steps));
    rw_draft_metric(draft, finding, "excess_s", rw_seconds(span->cost_ns / steps));
    rw_draft_metric(draft, finding, "excess_share", share);
    bool priced = 2 * span->sums[RW_LINK_PRICED_NS] > span->ns && normal_ns > 0;
    if (priced)
        rw_draft_metric(draft, finding, "transfer_ratio", transfer_ns / normal_ns);
    finding->description = rw_draft_text(
        draft, "Moving data takes %s of each %s step, %s %s%s.", say_ns(transfer_ns / steps).text,
        say_ns(span->ns / steps).text, priced ? "and would normally take" : "of which about",
        say_ns((priced ? normal_ns : span->cost_ns) / steps).text, priced ? "" : " is due to this");
    return finding;
}

static char *say_title(struct rw_draft *draft, const struct rw_episodes *episodes,
                       const struct rw_window *window, const char *subject, size_t count)
{
    return rw_draft_text(draft, "%s %s slow %s", subject, rw_say_is(episodes, window, count),
                         rw_say_when(draft, episodes, window));
}

static void report_named(const struct rw_slow_links *links, const struct rw_attempt *attempt,
                         struct rw_draft *draft)
{
    const struct rw_link_culprit *culprits = links->culprits.items;
    size_t top = 0;
    for (size_t i = 0; i < links->culprits.count; i++)
        top = culprits[i].blamed_ns > culprits[top].blamed_ns ? i : top;
    double least_ns = fmin(BLAMED_NS, culprits[top].blamed_ns / 2);

    Rw__Finding *finding = add_finding(&links->named, &attempt->window, draft);
    bool *listed = rw_calloc(links->culprits.count, sizeof(bool));
    const char *evidence = "";
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_net_host *host = links->hosts.of_rank[rank];
        if (!host || host->index >= links->culprits.count ||
            !culprits[host->index].suspicion.witness || culprits[host->index].blamed_ns < least_ns)
            continue;
        RW_APPEND(draft, finding, ranks, (int32_t)rank);
        if (listed[host->index])
            continue;
        listed[host->index] = true;
        RW_APPEND(draft, finding, hosts, rw_draft_text(draft, "%s", host->name));
        if (finding->n_hosts <= TOLD_HOSTS)
            evidence = rw_draft_text(draft, "%s%s ", evidence, say_evidence(draft, links, host));
    }
    free(listed);

    const struct rw_net_host *host = links->hosts.list.items[top];
    const struct rw_suspicion *own = &culprits[top].suspicion;
    const char *subject =
        finding->n_hosts > 1 ? rw_draft_text(draft, "the links of %zu hosts", finding->n_hosts)
        : own->link ? rw_draft_text(draft, "the link of %s (%s)", host->name, own->link->name)
                    : rw_draft_text(draft, "a link of %s", host->name);
    finding->title = say_title(draft, &links->named, &attempt->window, subject, finding->n_hosts);
    finding->location = rw_draft_text(draft, "%s", own->link ? own->link->name : links->route);
    finding->description = rw_draft_text(draft, "%s%s", evidence, finding->description);
    finding->suggestion = say_what_to_try(draft, host, own);
    if (own->witness <= RW_BY_LOSS)
        rw_draft_metric(draft, finding, "link_gb_s", own->own / 1e9);
    if (own->witness <= RW_BY_LOSS && isfinite(own->usual))
        rw_draft_metric(draft, finding, "peer_link_gb_s", own->usual / 1e9);
}

static void report_nameless(const struct rw_slow_links *links, const struct rw_attempt *attempt,
                            struct rw_draft *draft)
{
    const struct rw_link_doubt *doubt = &links->doubt;
    const struct rw_suspicion *own = &doubt->culprit.suspicion;
    Rw__Finding *finding = add_finding(&links->nameless, &attempt->window, draft);
    finding->title =
        rw_draft_text(draft, "%s; cannot tell whose",
                      say_title(draft, &links->nameless, &attempt->window, "a link", 1));
    const char *evidence;
    if (doubt->route) {
        finding->location = rw_draft_text(draft, "%s", doubt->route);
        evidence = rw_draft_text(draft,
                                 "Some calls take %s (%s), and like calls elsewhere %s. Nothing "
                                 "tells their hosts apart.",
                                 say_ns(own->own).text, doubt->route, say_ns(own->usual).text);
    } else {
        evidence = rw_draft_text(
            draft,
            "Between %s the job's data moves at %s, and between others at %s. Either end, or the "
            "path between them, can be the cause.",
            doubt->ends[0]
                ? rw_draft_text(draft, "%s and %s", doubt->ends[0]->name, doubt->ends[1]->name)
                : "some hosts",
            say_rate(own->own).text, say_rate(own->usual).text);
    }
    finding->description = rw_draft_text(draft, "%s %s", evidence, finding->description);
    finding->suggestion = rw_draft_text(
        draft, "before draining any of these hosts, test each against another, or run with the "
               "hosts in another order");
}

static void report_no_culprit(const struct rw_slow_links *links, const struct rw_attempt *attempt,
                              struct rw_draft *draft)
{
    if (links->hosts.list.count < 2 ||
        links->heavy_ns <= HEAVY_PART * (double)attempt->window.total_ns)
        return;
    bool sampled = false;
    for (size_t i = 0; i < links->hosts.list.count; i++)
        sampled |= links->hosts.list.items[i]->links.count > 0;
    rw_draft_gap(draft, "slow_link_unknown", false,
                 rw_draft_text(draft, "Cannot tell whether one host's link holds the job up: %s.",
                               sampled ? "none stands out, as when all are equally slow"
                                       : "the hosts' links were not sampled"));
}

void rw_slow_links_report(const struct rw_slow_links *links, const struct rw_attempt *attempt,
                          struct rw_draft *draft)
{
    rw_net_hosts_report(&links->hosts, attempt->index == draft->report->job->attempt, draft);
    if (links->named.counted.steps)
        report_named(links, attempt, draft);
    else if (links->nameless.counted.steps)
        report_nameless(links, attempt, draft);
    else
        report_no_culprit(links, attempt, draft);
}
