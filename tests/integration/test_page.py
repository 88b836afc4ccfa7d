"""report.html, in headless Chromium."""

import functools
import re
import subprocess

import pytest

from browser import Browser, skip_reason
from product import BUILD, mpirun, run, workload
from timelines import imported_job

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(skip_reason()), reason=skip_reason() or "")]

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;<!--"
ENTER, ESCAPE, END, DOWN = "\ue007", "\ue00c", "\ue010", "\ue015"


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    """Anything in the console fails the test, and so does whatever the page's policy refuses."""
    yield chromium
    assert chromium.console() == []


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Gives the page of a simulated job. Of 8 ranks, the culprit is rank 5, from step 40."""

    @functools.cache
    def make(*words):
        path = tmp_path_factory.mktemp("page") / "report.html"
        with path.open("w") as out:
            argv = [BUILD / "tests/integration/page_sample", *map(str, words)]
            subprocess.run(argv, stdout=out, check=True, timeout=900)
        return path

    return make


def text(page, selector):
    return " ".join(page.texts(selector))


def pointer_at(page, selector, across, down):
    """Moves the pointer to these shares of an element's size."""
    from selenium.webdriver import ActionChains

    element = page.one(selector)
    box = page.driver.execute_script("return arguments[0].getBoundingClientRect()", element)
    actions = ActionChains(page.driver, duration=0)
    x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
    actions.w3c_actions.pointer_action.move_to_location(int(x), int(y))
    return actions


def test_a_straggler_comes_first_with_its_proof(page, sample):
    page.open(sample("straggler"))
    assert "rank 5 (node2) is a straggler since step 40" in text(page, "h1")
    for part in ("#finding-0 .try", "#finding-0 .evidence figure:last-child"):
        box = page.all(part)[0].rect
        assert box["y"] + box["height"] < 900
    assert "Ranks 0-4,6-7 waited" in text(page, "#finding-0 figcaption")
    assert "for rank 5" in text(page, "#finding-0 figcaption")
    assert page.texts("#profile tr.named td:first-child")[0] == "blocks.2.mlp"


def test_the_pointer_reads_values_and_a_click_focuses_all_views(page, sample):
    page.open(sample("straggler"), dark=True)
    pointer_at(page, "#steps canvas", 0.9, 5.5 / 8).perform()
    assert "rank 5 (node2), step" in text(page, "#tip")
    assert "extra work: +" in text(page, "#tip")

    pointer_at(page, "#steps canvas", 0.5, 2.5 / 8).click().perform()
    assert "Focused on rank 2 (node1)" in text(page, "nav")
    assert "rank 2 against its peers" in text(page, "#steps figcaption")
    assert page.texts("#ranks tr.focused td:first-child") == ["2"]
    assert page.texts("#timeline text.focused") == ["rank 2"]
    assert page.texts("#clocks tr.focused td:first-child") == ["node1"]


def test_the_keyboard_does_the_same(page, sample):
    page.open(sample("straggler"))
    frame = page.one("#steps .frame")
    frame.send_keys(DOWN * 6, END)
    assert "rank 5 (node2), step 119" in text(page, "#tip")
    frame.send_keys(ENTER)
    assert page.texts("#ranks tr.focused td:first-child") == ["5"]
    assert page.driver.switch_to.active_element == frame
    frame.send_keys(ESCAPE)
    assert not page.all(".focused")
    page.one("#focus").send_keys("7", ENTER)
    assert page.texts("#ranks tr.focused td:first-child") == ["7"]


def test_tables_sort_and_the_call_tree_folds(page, sample):
    page.open(sample("straggler"))
    names = "#profile > div:nth-of-type(1) tbody td:first-child"
    assert page.texts(names)[0] == "blocks.2.mlp"
    page.one("#profile th button").send_keys(ENTER)
    assert page.texts(names)[:2] == ["blocks.0.attention", "blocks.0.mlp"]
    page.one("#profile th button").click()
    assert page.texts(names)[0] == "blocks.3.mlp"
    rows = len(page.all(".twig"))
    page.one(".twig button").click()
    assert len(page.all(".twig")) == rows - 8


def test_a_healthy_job_points_at_no_rank_and_fits_a_phone(page, sample):
    page.open(sample("healthy"), width=380)
    assert text(page, "h1").startswith("Healthy")
    assert not page.all(".culprit, .named")
    assert len(page.all("#steps canvas, #timeline svg, #network .frame > svg")) == 3
    assert page.driver.execute_script("return document.documentElement.scrollWidth") == 380


def test_a_divergence_shows_the_vote(page, sample):
    page.open(sample("divergence"))
    assert page.texts("#finding-0 tbody td:first-child") == ["0-4,6-7", "5"]
    assert "diverged: step 40" in text(page, "#finding-0 svg")
    assert "diverged: step 40" in text(page, "#training .pair svg")


@pytest.mark.thorough
def test_of_two_ranks_the_one_that_waits_is_not_left_out(page, out):
    """Rank 1 of 2 is 5 ms late, so the median rank waits half of that."""
    page.open(imported_job(out, ranks=2, steps=100, slow=(1, 5)) / "report.html")
    assert "ms for rank 1." in text(page, "#timeline figcaption")
    page.all("#steps .frame")[-1].send_keys(DOWN, DOWN, DOWN, END)
    assert re.search(r"wait\D+2\.[45]\d* ms", text(page, "#tip")), text(page, "#tip")


@pytest.mark.thorough
def test_a_finding_marks_only_its_own_culprits(page, sample):
    page.open(sample("two"))
    assert page.texts("#finding-0 button.culprit") == ["5", "5"]
    assert page.texts("#finding-1 text.culprit") == ["▶ rank 6"]


def test_a_hang_shows_who_waits_for_whom_and_the_stack(page, sample):
    page.open(sample("hang"))
    assert page.texts("#finding-0 text.on-differs") == ["5"]
    waiting, _, awaited = page.texts("#finding-0 tbody td")
    assert (waiting, awaited) == ("0-4,6-7", "→ 5")
    assert "in read_shard" in page.one("#finding-0 pre").text


def test_one_rank_of_4096_has_a_row_of_its_own(page, sample):
    page.open(sample("straggler", 4096, 24))
    assert "rank 2730" in text(page, "h1")
    assert "rank 2730" in text(page, "#steps text.culprit")
    assert "rank 2730" in text(page, "#timeline text.culprit")
    assert page.texts("#ranks tbody td:first-child")[0] == "2730"
    # Its band, among the 64, must lead to it too.
    page.one("#steps .frame").send_keys(DOWN * (2 + 2730 // 64), END)
    assert text(page, "#tip").startswith("rank 2730 (node341)")


@pytest.mark.thorough
def test_the_densest_page_opens_and_is_under_5_mb(page, sample):
    """Few steps make the largest heat map, as no noise is averaged."""
    job = ("dense", 4096, 130)
    assert sample(*job).stat().st_size < 5_000_000
    page.open(sample(*job))
    assert "rank 2730" in text(page, "#steps text.culprit")
    assert "report.json has all" not in text(page, "#gaps")


def test_names_stay_text_and_any_kind_of_finding_shows(page, sample):
    page.open(sample("hostile"))
    page.one("#focus").send_keys("5", ENTER)
    page.one("#steps .frame").send_keys(DOWN)
    places = "h1 .try .stack #tip output #ranks #profile #network #machines #clocks #gaps"
    for place in places.split():
        assert MARKUP in text(page, place), place
    assert MARKUP in page.driver.title
    assert (len(page.all("img")), len(page.all("script"))) == (0, 2)
    assert "a kind of tomorrow" in text(page, ".finding:last-child h2")
    assert text(page, ".finding:last-child .culprits") == "0-6,9"


def test_findings_need_no_script(page, sample):
    page.open(sample("straggler"), script=False)
    assert not page.all("figure")
    assert "blocks.2.mlp forward" in page.one("#finding-0").text
    assert "What to do" in page.one("#finding-0").text


def test_a_run_leaves_a_page(page, out):
    job = [*mpirun(2), *workload(ms=5, steps=30), MARKUP + "\n\x1b[2J\udcff"]
    done = run(out, ["sh", "-c", '"$@"; exit 7', "sh", *job])
    page.open(out / "report.html")
    assert "exited with status 7" in text(page, "h1")
    assert not page.all("header.healthy")
    assert text(page, "h1") == done.report["summary"]
    assert MARKUP in text(page, ".origin")
    assert page.texts("#ranks tbody td:first-child") == ["0", "1"]
    assert page.all("#steps canvas")
