/* Hosts whose probe did not stay to the end. */
#include "verdict.h"

enum leave {
    STAYED,
    LATE,
    SENT_AWAY, /* by a signal that it could still tell of */
    LOST
};

static enum leave how_it_left(const struct rw_sweep *sweep, const struct rw_swept *host)
{
    enum leave worst = STAYED;
    for (size_t i = 0; i < host->members.count; i++) {
        const struct rw_member *member = host->members.items[i];
        enum leave leave = member->left                                     ? SENT_AWAY
                           : sweep->now_ns - member->heard_ns >= RW_LOST_NS ? LOST
                           : !rw_is_present(sweep, member)                  ? LATE
                                                                            : STAYED;
        worst = leave > worst ? leave : worst;
    }
    return host->ending && worst != SENT_AWAY ? LOST : worst;
}

static void blame_lost(struct rw_verdict *verdict, const struct rw_swept *host, enum leave leave)
{
    bool ended = host->ending || leave == SENT_AWAY || verdict->sweep->launcher_ended;
    Rw__Finding *finding = rw_blame_host(verdict, host->name, ended ? "exited" : "stopped", RW_HIGH,
                                         RW_SILENCE_ADVICE);
    finding->title = rw_draft_text(
        verdict->draft, ended ? "%s lost its probe" : "%s stopped answering", host->name);
    finding->description = rw_draft_text(
        verdict->draft, "Its probe %s. No other host is judged by that.",
        host->ending         ? host->ending
        : leave == SENT_AWAY ? "was ended by a signal"
                             : "fell silent during the sweep: it froze or died, or the host's link "
                               "went down");
}

/* A launcher that loses one probe may end all the rest, which is no fault of theirs. */
void rw_judge_leavers(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    size_t counts[LOST + 1] = {0}, all = sweep->hosts.count;
    RW_EACH_HOST (sweep, host)
        counts[how_it_left(sweep, host)]++;
    bool lost_count = sweep->launcher_ended ? 2 * counts[LOST] <= all : counts[STAYED] || all == 1;
    bool signals_count = !sweep->launcher_ended && counts[STAYED] >= counts[SENT_AWAY];
    RW_EACH_HOST (sweep, host) {
        enum leave leave = how_it_left(sweep, host);
        if (leave == LOST ? lost_count : leave == SENT_AWAY && signals_count) {
            blame_lost(verdict, host, leave);
        } else if (leave != STAYED) {
            verdict->broken = true;
            rw_remark(verdict, host->name, "probe_lost", true,
                      "the probe %s before the sweep's end",
                      leave == SENT_AWAY ? "was ended" : "fell silent");
        }
    }
}
