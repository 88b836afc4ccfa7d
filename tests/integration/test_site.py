"""What a scheduler or a container changes for a launch. `./dev test deploy` has the real ones."""

import shlex

from product import RANKWATCH, mpirun, run, workload


def test_a_host_can_be_given_its_machines_name(out, monkeypatch):
    monkeypatch.setenv("RANKWATCH_HOST", "rack4-node7")
    done = run(out, [*mpirun(2), *workload(steps=3)])
    assert [host["name"] for host in done.report["hosts"]] == ["rack4-node7"]


def test_slurm_steps_share_only_the_agent_of_a_launcher_on_their_host(out):
    show = shlex.join([RANKWATCH, "exec", "--", "printenv", "RANKWATCH_AGENT"])
    steps = [f"SLURM_STEP_ID={step} {show}" for step in (0, 1, 1)]
    elsewhere = [f"RANKWATCH_AGENT=of-another-host {step}" for step in steps]
    done = run(out, ["sh", "-c", "; ".join(["printenv RANKWATCH_AGENT", steps[0], *elsewhere])])
    launchers, beside_it, first, second, second_again = done.stdout.split()
    assert beside_it == launchers
    assert second == second_again
    assert len({launchers, first, second}) == 3
