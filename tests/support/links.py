"""MPI jobs on test hosts whose links are slowed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hosts import Hosts
from product import Run, Started, workload

# Open MPI's number for it. Each host then sends to one other, so TCP alone cannot tell them apart.
RING = [
    "--mca",
    "coll_tuned_use_dynamic_rules",
    "1",
    "--mca",
    "coll_tuned_allreduce_algorithm",
    "4",
]


@dataclass(frozen=True)
class Throttle:
    host: int  # from 0
    megabits: int
    where: Literal["host", "uplink", "downlink", "policer"] = "host"
    interface: str | None = None  # if not the job's

    def apply(self, hosts: Hosts) -> None:
        host = hosts[self.host]
        if self.where == "policer":
            hosts.police(host, max(1, self.megabits // 8))
        else:
            hosts.throttle(host, f"{self.megabits}mbit", self.where, interface=self.interface)


@dataclass(frozen=True)
class LinkJob:
    settings: Mapping[str, object]  # of the workload
    throttles: Sequence[Throttle] = ()
    onset: int | None = None  # the step after which they apply; else they do from the start
    ranks_per_host: int = 1
    ring: bool = False
    congestion_control: str | None = None
    coordinator: int | None = None  # the host that runs it, if not the hub

    def ranks_of(self, host: int) -> list[int]:
        """mpirun fills its own host first."""
        first = self.coordinator or 0
        place = 0 if host == first else host + (host < first)
        return list(range(place * self.ranks_per_host, (place + 1) * self.ranks_per_host))

    def run(self, hosts: Hosts, folder: Path) -> Run:
        if self.congestion_control:
            hosts.set_congestion_control(self.congestion_control)
        for throttle in self.throttles if self.onset is None else ():
            throttle.apply(hosts)
        launcher = ["mpirun", *hosts.mpirun_args(self.ranks_per_host), *(RING if self.ring else ())]
        announce = {} if self.onset is None else {"announce_step": self.onset}
        place = hosts.hub if self.coordinator is None else hosts[self.coordinator]
        job = [*launcher, *workload(**self.settings, **announce)]
        with Started(folder, job, prefix=hosts.inside(place)) as started:
            if self.onset is not None:
                started.await_output(f"at step {self.onset}")
                for throttle in self.throttles:
                    throttle.apply(hosts)
            return started.finish()
