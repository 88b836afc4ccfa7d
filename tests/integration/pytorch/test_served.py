"""What `serve` takes for one job, under a real torchrun."""

import subprocess

import pytest

from product import TIMEOUT_S
from pytorch import JOBS, PYTHON, by_torchrun, environment, free_port
from served import Serve

pytestmark = [pytest.mark.pytorch, pytest.mark.thorough, pytest.mark.usefixtures("user")]

SCRIPT = JOBS / "restarting.py"


def run_together(launches):
    variables = {k: v for k, v in environment().items() if not k.startswith("MASTER_")}
    started = [subprocess.Popen([str(word) for word in argv], env=variables) for argv in launches]
    assert [process.wait(TIMEOUT_S) for process in started] == [0] * len(launches)


def shapes(reports):
    return sorted([attempt["ranks_seen"] for attempt in report["attempts"]] for report in reports)


@pytest.mark.parametrize("place", ["before", "under"])
def test_a_restart_is_an_attempt_and_a_neighbour_with_the_same_run_id_is_a_job(place):
    with Serve() as serve:

        def launch(*arguments):
            if place == "before":
                return serve.exec(by_torchrun(2, "--max-restarts=1", SCRIPT, *arguments))
            rank = serve.exec([PYTHON, SCRIPT, *arguments])
            return by_torchrun(2, "--max-restarts=1", "--no-python", *rank)

        run_together([launch("fail"), launch()])
        reports = serve.await_reports(2)
    assert shapes(reports) == [[2], [2, 2]]
    assert {report["job"]["source"] for report in reports} == {"torchrun"}


def test_two_torchruns_of_one_job_agree_with_no_name():
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    torchrun = [PYTHON, "-m", "torch.distributed.run", *meeting]
    with Serve() as serve:
        nodes = [serve.exec([*torchrun, f"--node-rank={node}", SCRIPT]) for node in (0, 1)]
        run_together(nodes)
        run_together(nodes)
        assert shapes(serve.await_reports(2)) == [[2], [2]]
