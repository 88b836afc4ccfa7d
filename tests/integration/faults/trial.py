"""A real job under a fault, and the one check of what rankwatch promises then."""

import contextlib
import ctypes
import json
import mmap
import os
import re
import signal
import struct
import time
from collections import Counter
from operator import itemgetter
from pathlib import Path

from product import (
    BUILD,
    RANKWATCH,
    SANITIZED,
    Started,
    assert_all_end,
    call,
    mpirun,
    processes,
    result_line,
    signal_all,
    wait_until,
)

PROGRAMS = BUILD / "tests/integration/faults"
MIB = 1 << 20

# A false hang would end the job. An outage outlasts this timeout, the 5 s for which the analysis
# waits for a late rank, and the silence after which a host counts as unseen.
ABORT_ON_HANG = ("--hang-timeout", "3", "--on-hang", "abort")
OUTAGE_S = 8

# A rank waits 1 s at most. The rest is for a busy machine.
EXIT_S = 15

WINDOW_BATCHES = 16  # as in link.c

# docs/launching.md gives these. Only a flood may bring an agent or a coordinator near its cap.
SEGMENT_BYTES = 43 * MIB
RANK_GROWTH_BYTES = 8 * MIB
CALM_BYTES = {"agent": 32 * MIB, "coordinator": 64 * MIB}
CAP_BYTES = {"agent": 160 * MIB, "coordinator": 1536 * MIB}

# The gaps that say that events are missing, or that something befell rankwatch.
TROUBLES = {
    *("no_ranks", "missing_ranks", "no_capture", "reduced_capture", "lost_events", "ring_damaged"),
    *("silent_ranks", "unfinished_ranks", "death_unclear", "clock_jump", "malformed", "refused"),
    *("journal_partial", "journal_damaged", "journal_unfinished"),
}


class Row(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("pid", "steps", "begun", "finished", "repeats")),
        ("order", ctypes.c_char * 24),
    )


class Board(ctypes.Structure):
    """As in fault_job.c."""

    _fields_ = (("stop", ctypes.c_int64), ("rows", Row * 8))


def shared(path, kind):
    """A new file, mapped as a ctypes value."""
    path.write_bytes(bytes(ctypes.sizeof(kind)))
    with path.open("r+b") as file:
        return kind.from_buffer(mmap.mmap(file.fileno(), 0))


@contextlib.contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(pids, signal.SIGCONT)


class Trial(Started):
    """fault_job under `run`: three ranks here, or one on each of `hosts`.

    `launch` makes the launcher's command from mpirun's words and the program's. With `serve`, the
    job reports to that.
    """

    def __init__(self, out, options=(), *, hosts=None, serve=None, launch=None, prefix=()):
        self._board = shared(Path("board"), Board)
        self.rows = self._board.rows[: len(hosts) if hosts else 3]
        self._hosts, self._serve = hosts, serve
        self._roles, self._first_bytes, self.peak_bytes = {}, {}, Counter()
        launcher = ["mpirun", *hosts.mpirun_args()] if hosts else mpirun(len(self.rows))
        program = [PROGRAMS / "fault_job", Path("board").resolve()]
        super().__init__(
            out,
            launch(launcher, program) if launch else [*launcher, *program],
            [*ABORT_ON_HANG, *(serve.options if serve else ()), *options],
            hosts.in_hub() if hosts else prefix,
        )

    # The parts

    def agent(self, rank=0):
        among = self._hosts.pids(self._hosts[rank]) if self._hosts else self.descendants()
        (pid,) = (pid for pid, _, name in processes() if pid in among and name == "rankwatch-agent")
        return pid

    @property
    def coordinator(self):
        (pid,) = [self._serve.pid] if self._serve else self.descendants("rankwatch")
        return pid

    @property
    def recording(self):
        folders = self._serve.folders if self._serve else [self.folder]
        return folders[0] / "journal/0001" if folders else None

    # The job's course. Each of these fails if the job stops making steps.

    def begin(self):
        """Waits until the job is in its stride, and the journal has heard of it."""
        self.advance()
        agents = len(self._hosts) if self._hosts else 1
        self.wait(lambda: self.recording and len(dict(batches(self.recording))) >= agents)

    def advance(self, steps=20, seconds=0):
        """Lets the job make at least so many steps, and go on making them for so long."""
        self._find_processes()
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until)
        goal = self.rows[0].steps + steps
        self.wait(lambda: self.rows[0].steps >= goal)
        self._find_processes()
        self._weigh()

    def catch_up(self):
        """Waits until every agent has sent more than it can without an acknowledgement."""
        before = Counter(agent for agent, _ in batches(self.recording))

        def all_have():
            now = Counter(agent for agent, _ in batches(self.recording))
            return all(now[agent] > count + WINDOW_BATCHES for agent, count in before.items())

        self.wait(all_have, every_s=0.2)

    def order(self, rank, order, steps=1, wait=True):
        row = self.rows[rank]
        row.order, row.repeats = order.encode(), steps
        self.wait(lambda: not (wait and row.repeats))

    def end_job(self):
        """Returns when the ranks are gone, whatever state rankwatch is in."""
        self._weigh()
        self._board.stop, asked = 1, time.monotonic()
        assert_all_end(row.pid for row in self.rows)
        assert time.monotonic() - asked < EXIT_S

    def wait(self, condition, every_s=0.02):
        def met():
            self._weigh()
            if condition():
                return True
            assert self.process.poll() is None, self.finish().stderr
            return False

        wait_until(met, every_s)

    # The promises

    def check(
        self, *, gaps=(), may=(), uncounted=(), unseen=(), suspects=(), killed=None, flood=False
    ):
        """Ends the job, checks every promise, and returns the Run.

        Of TROUBLES, the report must have `gaps` and can have `may`. It must say that it cannot
        count the events of the ranks `uncounted`, and that it never saw those `unseen`; all others'
        must add up exactly. Only `suspects`, which really held the job up, may be blamed.
        """
        done = self.check_job(killed, flood)
        report = done.report
        found = {gap["kind"]: gap["description"] for gap in report["gaps"]}
        assert set(gaps) <= TROUBLES & set(found) <= {*gaps, *may}, found
        self._check_counts(done, uncounted, unseen)
        self._check_blame(done, suspects, killed)
        self._check_journal(report)
        return done

    def check_job(self, killed=None, flood=False):
        """The promises that need no report."""
        self.end_job()
        self.wait(lambda: self.process.poll() is not None)
        done = self.finish()
        if killed is None:
            expected = result_line(len(self.rows), self.rows[0].steps)
            assert (done.status, done.stdout) == (0, expected), done.stderr
        else:
            assert done.status == 128 + signal.SIGKILL, done.stderr
        caps = {"rank": RANK_GROWTH_BYTES, **(CAP_BYTES if flood else CALM_BYTES)}
        print({role: round(peak / MIB, 1) for role, peak in self.peak_bytes.items()})
        assert SANITIZED or all(peak <= caps[role] for role, peak in self.peak_bytes.items())
        return done

    def _check_counts(self, done, uncounted, unseen):
        told = {rank["rank"]: rank for rank in done.report["ranks"]}
        assert sorted({*told, *unseen}) == list(range(len(self.rows)))
        assert len(done.report["ranks"]) + len(unseen) == len(self.rows)
        assert not unseen or done.gap("missing_ranks")["ranks"] == list(unseen)
        for rank, entry in told.items():
            row, counted = self.rows[rank], entry["events"] + entry["dropped_events"]
            assert entry.get("loss_unknown", False) == (rank in uncounted), entry
            assert entry["events"] <= row.begun
            # The two differ only for a rank that was killed inside a call.
            assert rank in uncounted or row.finished <= counted <= row.begun, (row.begun, entry)
        losers = [rank for rank, entry in told.items() if entry["dropped_events"]]
        assert not losers or done.gap("lost_events")["ranks"] == losers
        assert done.calls("allreduce") <= self.rows[0].steps + 1

    def _check_blame(self, done, suspects, killed):
        hosts = {rank["host"] for rank in done.report["ranks"] if rank["rank"] in suspects}
        deaths = [ranks for kind, ranks in done.faults if kind == "rank_died"]
        assert deaths == ([] if killed is None else [[killed]]), done.stderr
        for finding in done.findings:
            assert finding["kind"] not in ("hang", "desync"), done.stderr
            # Other tests really do take the ranks' cores.
            if finding["kind"] != "rank_died" and finding.get("cause") != "cpu_contention":
                assert finding["severity"] == "low" or (
                    set(finding["ranks"]) <= set(suspects) and set(finding["hosts"]) <= hosts
                ), done.stderr
        assert "the job hangs" not in done.stderr

    def _check_journal(self, report):
        assert max(Counter(batches(self.recording)).values()) == 1
        replayed = json.loads(call(RANKWATCH, "report", self.recording, "--format=json").stdout)
        counts = itemgetter("rank", "events", "dropped_events")
        assert list(map(counts, replayed["ranks"])) == list(map(counts, report["ranks"]))

    # Memory

    def _find_processes(self):
        ours = {*self.descendants(), *(self._hosts.pids() if self._hosts else ())}
        serve = getattr(self._serve, "pid", None)
        for pid, parent, name in processes():
            if pid in ours and name == "rankwatch-agent":
                self._roles[pid] = "agent"
            elif (pid in ours and name == "rankwatch") or (serve and serve in (pid, parent)):
                self._roles[pid] = "coordinator"
        for pid in (row.pid for row in self.rows if row.steps):
            self._roles[pid] = "rank"
            spans = re.findall(r"^(\w+)-(\w+) .*memfd:rankwatch", read(pid, "maps"), re.M)
            assert sum(int(to, 16) - int(start, 16) for start, to in spans) <= SEGMENT_BYTES

    def _weigh(self):
        """Notes the peaks of private memory; for a rank, of its growth."""
        for pid, role in self._roles.items():
            if found := re.search(r"RssAnon:\s*(\d+)", read(pid, "status")):
                size = int(found[1]) << 10
                if role == "rank":
                    size -= self._first_bytes.setdefault(pid, size)
                self.peak_bytes[role] = max(self.peak_bytes[role], size)


def read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def batches(recording):
    """(agent, number) of each batch in a journal, by docs/journal.md and proto/wire.proto."""
    for segment in sorted(recording.glob("0*.rwj")):
        data, at = segment.read_bytes(), 0
        while at + 32 <= len(data):
            at, end = at + 32, at + 32 + struct.unpack_from("<I", data, at + 24)[0]
            head = data[at : min(end, at + 32)] if end <= len(data) else b""
            varint = rb"[\x80-\xff]*[\0-\x7f]"
            if found := re.match(rb"\x12%b\x09(.{8})\x10(%b)" % (varint, varint), head, re.S):
                yield found.groups()
            at = end
