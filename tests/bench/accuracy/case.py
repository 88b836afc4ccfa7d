"""A real run with a known answer. Each real_*.py here has CASES: functions from a seeded
random.Random to a Case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from product import Run


@dataclass(frozen=True)
class Fault:
    """What the report must say. A cause of None is not judged."""

    kind: str
    ranks: Sequence[int] = ()
    cause: str | None = None


@dataclass
class Case:
    # Runs the job under rankwatch with this output folder, and cleans up after it.
    run: Callable[[Path], Run]
    faults: Sequence[Fault] = ()  # none for a healthy look-alike
    allowed: Sequence[str] = ()  # other kinds that are true of the job, such as network_bound
    first_step: int | None = None
    without_fault: Callable[[Path], Run] | None = None  # the same job, to check the price
    busy: bool = False  # it fills a core or changes the machine, and so runs alone
    notes: dict = field(default_factory=dict)  # what was drawn, for the list of misses
    # The step time that a price is checked with.
    step_s: Callable[[Run], float] = lambda done: done.report["job"]["step_s"]
    # `run` may fill in delay_s, from the onset or a hang's timeout to the announcement, and step_s.
    timing: dict = field(default_factory=dict)
