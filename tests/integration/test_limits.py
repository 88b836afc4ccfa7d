"""Small inputs that ask for much end in a refusal or a report, under caps on memory and CPU."""

import gzip
import json
import pickle
import re

import pytest

import flight_jobs
import forgery
import timelines
import traces
from forgery import SECOND, START_NS
from product import RANKWATCH, SANITIZED, call

pytestmark = [
    pytest.mark.usefixtures("user"),
    pytest.mark.skipif(SANITIZED, reason="ASan reserves more addresses than any cap allows"),
]

CAPS = ["prlimit", f"--as={768 << 20}", "--cpu=20"]
MOST = 1 << 20
ON_TRUST = 1 << 17
THOROUGH = pytest.mark.thorough


def capped(*arguments):
    done = call(*CAPS, RANKWATCH, *arguments)
    assert "out of memory" not in done.stderr and done.returncode in (0, 2), done.stderr
    return done


def imported(tmp_path, *files):
    paths = [tmp_path / f"rank_{rank}" for rank in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    return capped("import", "-o", "out", *paths)


def report_of(tmp_path, *frames):
    done = capped("report", "--format=json", forgery.recording(tmp_path / "journal", *frames))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def gaps(report):
    return {gap["kind"]: gap["description"] for gap in report["gaps"]}


def bomb(head, unit, gib=8):
    return gzip.compress(head) + gzip.compress(unit * ((1 << 20) // len(unit))) * (gib << 10)


def lines(world_size, **job):
    _, *events = timelines.events(**job)
    header = {"rankwatch": 1, "world_size": world_size}
    return "".join(f"{json.dumps(event)}\n" for event in [header, *events]).encode()


def trace(world_size, events=()):
    whole = traces.Job(1).run(3).trace(0)
    whole["distributedInfo"] = {"rank": 0, "world_size": world_size}
    whole["traceEvents"] += events
    return json.dumps(whole).encode()


def dump(world_size, default_groups=1, **entry):
    whole = flight_jobs.flat_job([flight_jobs.Call("0")]).run().dump(0)
    whole["pg_config"] = {"x": {"name": "x", "desc": "", "ranks": f"[0, {world_size - 1}]"}}
    whole["entries"] = [
        {**whole["entries"][0], "record_id": i, "process_group": (f"{i}", "default_pg"), **entry}
        for i in range(default_groups)
    ]
    return whole


TRACE, PICKLE = b'{"traceEvents":[', b"\x80\x02}(X\x07\0\0\0entries]"
REFUSED = {
    "lines of too many ranks": (lambda: lines(2**31), "from 0 to 1048576"),
    "a trace of too many ranks": (lambda: trace(MOST + 1), "from 1 to 1048576"),
    "lines of unseen ranks": (lambda: lines(MOST, steps=2), "claim 1048576 ranks and hold 4"),
    "a trace of unseen ranks": (lambda: trace(MOST), "claim 1048576 ranks and hold 1"),
    "a dump of unseen ranks": (lambda: pickle.dumps(dump(MOST)), "claim 1048576 ranks and hold 1"),
    "deep JSON": (lambda: bomb(TRACE, b"["), "nested more than 128"),
    "a wide object": (lambda: bomb(TRACE + b"{", b'"a":1,'), "more than 64 MiB"),
    "zipped zeros": (lambda: bomb(TRACE, b"\0"), "more than 256 times its size"),
    "a deep pickle": (lambda: PICKLE + b"\x85" * 999, "nested more than 128"),
    "a pickle's long text": (lambda: PICKLE + b"X\xff\xff\xff\x7f", "more than 1024 MiB"),
    "a pickle's shared lists": (
        lambda: pickle.dumps({"entries": [[[[[0] * 99] * 99] * 99] * 99] * 99}),
        "expands to more than",
    ),
    "a pickle's shared text": (
        lambda: pickle.dumps({"entries": dump(1, profiling_name="a" * MOST)["entries"] * 99999}),
        "expands to more than",
    ),
}
SLOWLY_REFUSED = {
    "zipped blanks": (lambda: bomb(b'{"x":', b" "), "more than (256 times|64 MiB)"),
    "zipped events": (lambda: bomb(TRACE, b"0,"), "more than 256 times its size"),
    "a zipped pickle": (lambda: bomb(PICKLE, b"20"), "more than 256 times its size"),
    "an endless string": (lambda: bomb(TRACE + b'"', b"a"), "more than (256 times|64 MiB)"),
}


@pytest.mark.parametrize(
    "name", [*REFUSED, *(pytest.param(name, marks=THOROUGH) for name in SLOWLY_REFUSED)]
)
def test_an_import_past_a_limit_is_refused_in_words(tmp_path, name):
    make, cause = {**REFUSED, **SLOWLY_REFUSED}[name]
    done = imported(tmp_path, make())
    assert done.returncode == 2
    assert re.search(f"rank_0.*{cause}", done.stderr), done.stderr
    assert not (tmp_path / "out").exists()


def test_unseen_ranks_add_up_over_an_imports_jobs(tmp_path):
    done = imported(tmp_path, *(trace(ON_TRUST - job) for job in range(9)))
    assert done.returncode == 2 and "must hold one in 64" in done.stderr


@pytest.mark.parametrize(("world_size", "judged"), [(16384, True), (ON_TRUST, False)])
def test_a_few_ranks_of_a_large_job_are_imported(tmp_path, world_size, judged):
    assert imported(tmp_path, lines(world_size, steps=12)).returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["job"]["ranks"], report["job"]["ranks_seen"]) == (world_size, 4)
    assert ("too_few_ranks" not in gaps(report)) == judged


@THOROUGH
def test_many_large_groups_cost_a_file_little(tmp_path):
    call_of = {"ph": "X", "cat": "cpu_op", "name": "record_param_comms", "pid": 1, "tid": 1}
    stride = {"Collective name": "allreduce", "Global rank start": 0, "Global rank stride": 1}
    events = [
        {**call_of, "ts": 9 * i, "dur": 1, "args": {**stride, "Group size": ON_TRUST - i}}
        for i in range(1, 9999)
    ]
    assert imported(tmp_path, trace(ON_TRUST, events)).returncode == 0
    assert imported(tmp_path, pickle.dumps(dump(ON_TRUST, default_groups=4000))).returncode == 0


def test_a_huge_name_is_cut(tmp_path):
    assert imported(tmp_path, lines(2, ranks=2, steps=1, layer="n" * MOST)).returncode == 0
    text = (tmp_path / "out/report.json").read_text()
    assert "n" * 255 in text and "n" * 256 not in text


def batch_of(*processes, number=1, world_size=2):
    time_ns = START_NS + number * SECOND
    common = {"id": 1, "world_size": world_size, "horizon_ns": time_ns}
    body = {"host": "h", "processes": [{**common, **process} for process in processes]}
    return forgery.frame(time_ns, batch=forgery.batch(body, number, time_ns=time_ns))


def calls(count, gap_ns=1):
    """A Chunk of all-reduces in group 1."""
    return {
        "count": count,
        "origin": START_NS,
        "shape_width": 8,
        "shapes": [1, 9, 0, 1, -1, 0, 0, 8],
        "shape_column": b"\1" + bytes(count - 1),
        "seq_column": b"\2",
        "gap_column": forgery.varint(2 * gap_ns) * count,
        "duration_column": b"\1" * count,
    }


@pytest.mark.parametrize(
    "frame",
    [
        lambda: forgery.frame(batch=forgery.batch(forgery.zstd(b"", zeros=1 << 33))),
        lambda: forgery.frame(batch=forgery.batch(forgery.zstd(b"", zeros=1 << 33, claimed=9))),
        lambda: forgery.frame(batch=forgery.batch(forgery.zstd(b"\x12\0" * (2 << 20)))),
        lambda: batch_of({"chunks": [calls(1 << 16)] * 33}),
        lambda: batch_of({}, world_size=MOST + 1),
    ],
    ids=["zstd bomb", "zstd bomb that lies", "empty messages", "too many events", "too many ranks"],
)
def test_a_batch_past_a_limit_costs_only_itself(tmp_path, frame):
    report = report_of(tmp_path, frame(), batch_of({"chunks": [calls(5)]}, number=2))
    assert gaps(report)["malformed"].startswith("1 batch")
    assert [rank["events"] for rank in report["ranks"]] == [5]


def test_a_huge_job_is_believed_once_enough_ranks_have_reported(tmp_path):
    ranks = [{"id": rank, "rank": rank} for rank in range(100)]
    size = ON_TRUST + 64 * len(ranks)
    report = report_of(tmp_path, batch_of(*ranks[1:], world_size=size))
    assert gaps(report)["refused"].startswith("99 processes were left out: they claim more than")
    report = report_of(tmp_path, *(batch_of(*ranks, number=n, world_size=size) for n in (1, 2)))
    assert (report["job"]["ranks"], report["job"]["ranks_seen"]) == (size, 100)
    assert "refused" not in gaps(report)


def test_a_batch_of_many_steps_or_large_groups_costs_little(tmp_path):
    size, step_ns = 16384, 5 * 10**6
    steps = [{"number": i, "end_ns": START_NS + i * step_ns, "duration_ns": 1} for i in range(9999)]
    groups = [{"index": i, "id": i, "runs": [0, size - i, 1]} for i in range(1, 3000)]
    process = {"steps": steps, "groups": groups, "chunks": [calls(50, SECOND)], "ended": True}
    report = report_of(tmp_path, batch_of(process, number=60, world_size=size))
    assert report["ranks"][0]["events"] == len(steps) + 50
