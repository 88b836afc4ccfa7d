"""The HTTP side of serve, mostly over made-up jobs."""

import base64
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import browser
from product import BUILD, TIMEOUT_S, call, calls, mpirun, run, wait_until, workload
from served import Serve

SAMPLE = BUILD / "tests/integration/web_sample"
TOKEN = "0123456789abcdef:with-a-colon"


class Site:
    def __init__(self, url):
        self.url = url
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def get(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection(*self.address, timeout=TIMEOUT_S)
        with contextlib.closing(connection):
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            answer.text = answer.read().decode()
        return answer

    def json(self, path):
        answer = self.get(path)
        assert (answer.status, answer.headers["Content-Type"]) == (200, "application/json")
        return json.loads(answer.text)

    def ids(self, query):
        return [job["id"] for job in self.json(f"/jobs.json?{query}")["jobs"]]


@contextlib.contextmanager
def serving(running=2, ended=2, *token_file):
    Path("state/jobs").mkdir(parents=True, exist_ok=True)
    argv = [SAMPLE, "state", "127.0.0.1:0", str(running), str(ended), *token_file]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sample:
        yield Site(sample.stdout.readline().strip())
    assert sample.returncode == 0


@pytest.fixture
def site(user):
    with serving() as site:
        yield site


def test_jobs_are_listed_running_first_and_can_be_picked(site):
    assert site.ids("") == ["job-1", "job-0", "job-3", "job-2"]
    assert site.ids("state=finished&verdict=findings") == ["job-3"]
    assert site.ids("q=TRAIN+2") == ["job-2"]
    assert site.ids("limit=2&offset=1") == ["job-0", "job-3"]
    listed = site.json("/jobs.json?limit=1")
    assert (listed["total"], listed["jobs"][0]["severity"]) == (4, "high")
    assert site.get("/?limit=many").text.startswith("limit is 'many', and must be a number")

    page = site.get("/?limit=1&q=%22%3E%3Cimg").text + site.get("/").text
    page += site.get("/jobs/job-1/").text.partition("<main>")[0]
    assert "<img" not in page
    assert "2 jobs are running, 1 with findings." in page


def test_a_running_job_is_live_and_an_ended_one_comes_from_its_files(site):
    assert site.json("/jobs/job-1/report.json")["findings"][0]["ranks"] == [2]
    assert "straggler" in site.get("/jobs/job-1/report.txt").text
    assert "this is its report so far" in site.get("/jobs/job-1/").text
    assert site.get("/jobs/train%200").headers["Location"] == "./job-0/"

    assert site.get("/jobs/job-2/").status == 404
    folder = Path("state/jobs/job-2")
    folder.mkdir()
    (folder / "report.json").write_text('{"stored": 1}')
    (folder / "report.html").write_text("<html><body>stored</body></html>")
    assert site.json("/jobs/job-2/report.json") == {"stored": 1}
    assert site.get("/jobs/job-2/report.html").text == "<html><body>stored</body></html>"
    assert re.search('id="site".*stored', site.get("/jobs/job-2/").text, re.DOTALL)


def test_no_path_leads_to_another_file(site):
    Path("state/jobs/job-2").mkdir()
    for name in ("state/report.txt", "state/jobs/job-2/other"):
        Path(name).write_text("private")
    Path("state/jobs/job-2/report.txt").symlink_to("../../report.txt")
    os.mkfifo("state/jobs/job-2/report.json")
    for rest in ("../report.txt", "%2e%2e/report.txt", "job-2/..%2f..%2freport.txt", "job-2/other"):
        assert site.get(f"/jobs/{rest}").status == 404
    for name in ("report.txt", "report.json"):
        assert site.get(f"/jobs/job-2/{name}").status == 500


def test_the_fleet_and_health_tell_of_trouble(site):
    assert site.json("/fleet.json?since=7d")["verdict"] == "insufficient_data"
    assert 'id="site"' in site.get("/fleet").text
    assert site.get("/fleet?since=7").status == 400
    assert site.get("/healthz").text == "ok\n"
    Path("state/trouble").touch()
    health = site.get("/healthz")
    assert (health.status, health.text) == (503, "the disk is full\n")
    assert site.get("/fleet").text == "the history is damaged\n"
    assert {"rankwatch_serve_up 0", "rankwatch_serve_fleet_up 0"} <= set(
        site.get("/metrics").text.splitlines()
    )


def test_metrics_are_bounded_and_keep_the_jobs_with_findings(user):
    with serving(running=70) as site:
        text = site.get("/metrics").text
    shown = set(re.findall(r'^rankwatch_job_ranks\{job_name="job-(\d+)"', text, re.MULTILINE))
    assert len(shown) == 64
    assert {str(number) for number in range(1, 70, 2)} <= shown
    assert "\nrankwatch_serve_jobs_without_metrics 6\n" in text
    assert '\nrankwatch_serve_jobs{state="finished"} 2\n' in text
    assert text.count("\nrankwatch_serve_job_info{") == 70
    assert "\nrankwatch_fleet_verdict{" in text
    if shutil.which("promtool"):
        done = call("promtool", "check", "metrics", input=text)
        assert (done.returncode, done.stderr) == (0, "")


def test_without_a_token_only_reads_by_an_own_name_are_answered(site):
    assert site.get("/", Host="localhost:1").status == 200
    assert site.get("/", Host="site.example").status == 403
    assert site.get("/healthz", Host="site.example").status == 200
    assert site.get("/", "POST").status == 405
    head = site.get("/", "HEAD")
    assert (head.status, head.text) == (200, "")
    assert site.get("/", Cookie="x" * 40_000).status == 431


def test_a_token_guards_all_but_health(user):
    def basic(password):
        return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()

    Path("token").write_text(f"\ufeff{TOKEN}\r\n", encoding="utf-8")
    with serving(2, 2, "token") as site:
        for path in ("/", "/jobs.json", "/jobs/job-0/", "/fleet", "/metrics", "/healthz/", "/x"):
            answer = site.get(path)
            assert (answer.status, answer.headers["WWW-Authenticate"][:5]) == (401, "Basic")
        for wrong in ("Bearer ", f"Bearer {TOKEN}x", basic(TOKEN[:-1]), "Basic !", TOKEN):
            assert site.get("/", Authorization=wrong).status == 401
        for right in (f"Bearer {TOKEN}", f"bearer  {TOKEN}", basic(TOKEN)):
            assert site.get("/", Authorization=right, Host="head.example").status == 200
        assert site.get("/healthz").status == 200


def test_what_keeps_it_from_starting_is_named(user, monkeypatch):
    def problem(address, *token_file):
        return call(SAMPLE, ".", address, 0, 0, *token_file, stdin=subprocess.DEVNULL).stdout

    assert "0.0.0.0:0 is open to other machines, and so needs a token" in problem("0.0.0.0:0")
    assert "--token-file absent: No such file" in problem("127.0.0.1:0", "absent")
    Path("empty").touch()
    assert problem("127.0.0.1:0", "empty").startswith("empty must hold one word of 16 to")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in problem(f"127.0.0.1:{taken.getsockname()[1]}")
    monkeypatch.setenv("RANKWATCH_TOKEN", "short")
    assert problem("127.0.0.1:0").startswith("RANKWATCH_TOKEN must hold one word")


def test_silent_and_slow_clients_keep_no_one_out(site):
    Path("state/jobs/job-2").mkdir()
    with Path("state/jobs/job-2/report.json").open("w") as large:
        large.truncate(64 << 20)
    with contextlib.ExitStack() as stack:
        clients = []
        for number in range(280):
            clients.append(stack.enter_context(socket.create_connection(site.address, TIMEOUT_S)))
            if number < 4:
                clients[-1].sendall(b"GET /jobs/job-2/report.json HTTP/1.0\r\n\r\n")
                assert b" 200 " in clients[-1].recv(20)
        assert site.get("/healthz").status == 200
        assert len(site.ids("")) == 4
        assert clients[4].recv(1) == b""


def test_a_job_is_taken_in_while_clients_stall(out):
    with Serve() as serve, contextlib.ExitStack() as stack:
        site = Site(serve.url)
        for _ in range(8):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            client.connect(site.address)
            client.sendall(b"GET / HTTP/1.1\r\n\r\n" * 400)
        done = run(out, [*mpirun(2), *workload(steps=20)], [*serve.options, "--job", "<b>"])
        assert (done.status, done.warnings) == (0, [])
        wait_until(lambda: site.ids("state=finished"))
        assert calls(site.json("/jobs/%3Cb%3E/report.json")) == 20
        assert "<b>&#60;b&#62;</b>" in site.get("/").text


@pytest.mark.thorough
def test_a_request_that_drips_is_ended(site):
    with socket.create_connection(site.address, 1) as client, pytest.raises(ConnectionError):
        client.sendall(b"GET /")
        for _ in range(30):
            client.sendall(b"x")
            with contextlib.suppress(TimeoutError):
                client.recv(1)


@pytest.mark.thorough
@pytest.mark.skipif(bool(browser.skip_reason()), reason=str(browser.skip_reason()))
def test_a_browser_logs_in_searches_and_opens_a_job(user):
    Path("token").write_text("a-token-for-the-browser")
    with serving(2, 2, "token") as site, browser.Browser() as page:
        page.driver.get(site.url.replace("//", "//anyone:a-token-for-the-browser@"))
        page.one("input").send_keys("onerror\n")
        wait_until(lambda: len(page.all("#jobs a")) == 1)
        assert page.texts("#jobs a")[0].startswith("</b><img src=x")
        page.one("#jobs a").click()
        wait_until(lambda: page.all("body[data-drawn]"))
        assert "rank 2" in page.texts("h1")[0]
        page.one("#site a:nth-child(2)").click()
        wait_until(lambda: page.driver.current_url.endswith("/fleet"))
        assert (page.all("img"), page.console()) == ([], [])
