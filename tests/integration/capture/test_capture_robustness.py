"""Errors, callbacks, children, threads and calls in flight: robustness.c."""

import subprocess

from capture_jobs import (
    OTHER,
    POLL,
    SCENARIOS,
    UNNUMBERED,
    collective,
    environment,
    event_of,
    finish,
    mpirun,
    one_call,
    posted,
    prefix,
    reading,
    recv,
    run,
    scenario,
    send,
    unnumbered,
)

ONE_OF_SEVERAL = 1 << 9


def test_erroneous_calls_behave_as_without_us_and_leave_the_numbers_right(tmp_path):
    job = scenario(tmp_path, 2, "errors")
    assert job.stdout.count("returned") == 24
    assert job.stdout == run(tmp_path, 2, SCENARIOS, "errors", preload=[]).stdout

    # The last truncation, in MPI_Testall, is one that Open MPI may not report.
    *failed, _, sent, received, barrier = job.ranks[1].events
    assert all(event == OTHER or event.flags & UNNUMBERED for event in failed)
    assert [sent, received] == one_call(send(0, 0, 0, 4), recv(5, 0, 0, 4))
    assert barrier == collective("barrier", 0)


def test_calls_in_callbacks_are_not_recorded(tmp_path):
    for process in scenario(tmp_path, 2, "callbacks").ranks:
        assert process.events == [*(collective("comm_create", i) for i in range(3)), OTHER]
        assert sorted(process.retired) == [2, 3]


def test_children_record_nothing(tmp_path):
    job = scenario(tmp_path, 2, "children")
    assert [process.events for process in job.ranks] == [
        [collective("barrier", 0), collective("barrier", 1)]
    ] * 2


def test_threads(tmp_path):
    job = scenario(tmp_path, 2, "threads")
    job.check_agreement()
    for process in job.ranks:
        for op in "send", "recv":
            done = [(e.tag, e.seq) for e in process.events if (e.kind, e.op) == ("finish", op)]
            assert sorted(done) == [(tag, seq) for tag in range(4) for seq in range(50)]
        assert len(process.retired) == 20
        assert process.events.count(POLL) == 4


def test_a_stuck_call_shows_in_flight(tmp_path):
    calls = [
        unnumbered(recv(0, 0, 1, 4)),
        finish(posted(0, 2, 4))._replace(flags=UNNUMBERED | ONE_OF_SEVERAL),
        unnumbered(recv(0, 0, 3, 0))._replace(kind="poll"),
        collective("allreduce", 0, 8),
    ]
    with reading(tmp_path) as reader:
        command = [*mpirun(), "-np", "2", *prefix(reader.name), SCENARIOS, "stuck"]
        with subprocess.Popen(
            command, env=environment(tmp_path), stdin=subprocess.PIPE, bufsize=0
        ) as job:
            for call in calls:
                reader.wait_for(
                    lambda r, call=call: (
                        r["type"] == "flight" and (event_of(r), r["end"]) == (call, 0)
                    )
                )
                job.stdin.write(b"\n")
    assert job.returncode == 0
