"""A client with a valid key sends `serve` what no agent would, beside a sound job."""

import random
import time

import pytest
import zmq
from zmq.utils import z85

import forgery
from product import (
    RANKWATCH,
    SANITIZED,
    Started,
    call,
    gap_kinds,
    mpirun,
    result_line,
    wait_until,
    workload,
)
from served import Serve

pytestmark = pytest.mark.usefixtures("user")

CAP = [] if SANITIZED else ["prlimit", f"--as={2 << 30}"]


def connect(context, serve, key_file):
    key = key_file.read_text()
    socket = context.socket(zmq.DEALER)
    socket.curve_serverkey = bytes.fromhex(key[:64])
    socket.curve_secretkey = secret = z85.encode(bytes.fromhex(key[64:128]))
    socket.curve_publickey = zmq.curve_public(secret)
    socket.linger, socket.sndtimeo = 0, 60_000
    socket.connect(f"tcp://{serve.address}")
    return socket


def batch(body, number, agent=7, **more):
    now_ns = time.monotonic_ns()
    fields = forgery.batch(body, number, agent, now_ns, job="train", **more)
    return forgery.pack("ToCoordinator", version=1, batch=fields, oldest_batch=1)


def rank(world_size, **more):
    return {"host": "\x1b[2J" * 999, "processes": [{"id": 1, "world_size": world_size, **more}]}


def bad_messages(flood):
    """They take the sound job's name. The last ends a job, and is answered."""
    noise = random.Random(1)
    yield from ([b""], [b"\xff" * 99], [b"\x08\x63"], [b"a", b"b", b"c"])
    yield from ([b"\x08\x01" + noise.randbytes(40)] for _ in range(flood))
    bodies = [
        forgery.zstd(b"", zeros=1 << 33),
        b"no zstd",
        rank(2**31 - 1),
        rank(1 << 20, id=3),
        rank(2, id=2, rank=1, ended=True, ending={"time_ns": 1, "status_known": True, "signal": 9}),
    ]
    for number, body in enumerate(bodies, start=1):
        yield [batch(body, number)]
    yield from ([batch(b"", 2**64 - 1 - i)] for i in range(flood))
    yield [batch(rank(2), len(bodies) + 1, last=True)]


@pytest.mark.parametrize("flood", [100, pytest.param(50_000, marks=pytest.mark.thorough)])
def test_a_misbehaving_client_disturbs_no_other_job(out, flood):
    job = [*mpirun(2), *workload(steps=10**6, ms=10, stop_file="stop", announce_step=3)]
    with Serve(prefix=CAP) as serve, zmq.Context() as context:
        keys = serve.key_file.parent
        assert call(RANKWATCH, "keygen", keys, "other").returncode == 0
        with Started(out, job, [*serve.options, "--job", "train"]) as started:
            started.await_output("at step 3")
            with connect(context, serve, keys / "other.key") as client:
                for parts in bad_messages(flood):
                    client.send_multipart(parts)
                wait_until(lambda: [entry for entry in serve.jobs if entry["state"] != "running"])
                if flood > 100:
                    client.send(bytes(33 << 20))  # for which it is cut off
                    time.sleep(1)
            (out.parent / "stop").touch()
            done = started.finish()
        (bad,) = (report for report in serve.await_reports(2) if report != done.report)
    assert (done.status, done.warnings, done.report["job"]["ranks_seen"]) == (0, [], 2)
    assert done.stdout.endswith(result_line(2, done.calls("allreduce")))
    assert not {"lost_events", "malformed", "refused", "silent_ranks"} & gap_kinds(done.report)
    assert not [f for f in done.findings if f["kind"] in ("rank_died", "hang")]
    assert {"malformed", "refused"} <= gap_kinds(bad)
    assert serve.log.count("with the key other sends what this rankwatch cannot read") == 1
    assert "has died" not in serve.log and "\x1b" not in serve.log
