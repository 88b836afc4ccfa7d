"""The checks of deploy/ that need nothing started. `./dev test deploy` has the rest."""

import re
import shutil

import pytest

from product import PREFIX, RANKWATCH, ROOT, call
from site_parts import DEPLOY

ALERTS, CASES = DEPLOY / "prometheus/alerts.yml", ROOT / "tests/deploy/alerts.test.yml"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@needs("promtool")
@pytest.mark.parametrize(
    "check",
    [
        ["check", "rules", ALERTS],
        ["check", "config", DEPLOY / "prometheus/prometheus.yml"],
        ["test", "rules", CASES],
    ],
    ids=["rules", "config", "cases"],
)
def test_promtool_passes(check):
    done = call("promtool", *check)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_case_and_is_documented():
    alerts = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", CASES.read_text()))
    assert alerts == set(re.findall(r"`(Rankwatch\w+)`", (ROOT / "docs/deploy.md").read_text()))


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    sources = [*DEPLOY.glob("systemd/*.service"), *DEPLOY.glob("systemd/*.timer")]
    for source in sources:  # it looks for their programs
        text = source.read_text().replace("ExecStart=/usr/", f"ExecStart={PREFIX}/")
        (tmp_path / source.name).write_text(text)
    done = call("systemd-analyze", "verify", "--man=no", *tmp_path.iterdir())
    assert done.returncode == 0, done.stderr
    assert "rankwatch" not in done.stderr  # an unknown key is only a warning


@pytest.mark.parametrize("command", ["serve", "health"])
def test_the_sample_config_has_only_keys_of_its_commands(command):
    common, *sections = re.split(
        r"^\[", (DEPLOY / "systemd/rankwatch.conf").read_text(), flags=re.M
    )
    (own,) = (section for section in sections if section.startswith(command))
    keys = set(re.findall(r"^#?([a-z-]+) =", common + own, flags=re.M))
    assert "state" in keys
    assert keys <= set(re.findall(r"--([a-z-]+)", call(RANKWATCH, command, "--help").stdout))
