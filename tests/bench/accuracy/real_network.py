"""Jobs on four test hosts, of which one, all or none have a slow link."""

import dataclasses
import os

from case import Case, Fault
from hosts import Hosts, skip_reason
from links import LinkJob, Throttle

HOSTS = 4
SECONDS = 3.5

# What a host sends in an all-reduce, over its size.
BUS_FACTOR = 1.5


def on_hosts(job, separate):
    def run(folder):
        # These keep other jobs on loopback. Test hosts have no route out.
        for name in ("RANKWATCH_ADDRESS", "OMPI_MCA_btl", "OMPI_MCA_oob_tcp_if_include"):
            os.environ.pop(name, None)
        # For the hub alone, as each host has its own.
        os.environ["TMPDIR"] = os.environ.pop(
            "OMPI_MCA_orte_tmpdir_base", os.getenv("TMPDIR", "/tmp")
        )
        with Hosts(HOSTS, job_network=separate) as hosts:
            return job.run(hosts, folder)

    return run


def draw(random, slow_ms):
    """A job, and the rate in Mbit/s at which its transfer takes `slow_ms`."""
    size = random.choice([1 << 19, 1 << 20, 1 << 21])
    work_ms = random.randint(20, 40)
    steps = int(1000 * SECONDS / (work_ms + slow_ms))
    job = LinkJob(
        {"bytes": size, "ms": work_ms, "steps": steps},
        ranks_per_host=random.choice([1, 1, 2]),
        congestion_control=random.choice([None, "cubic"]),
    )
    return job, round(8 * BUS_FACTOR * size / slow_ms / 1000)


def case(job, separate, **truth):
    notes = {**dataclasses.asdict(job), "separate": separate}
    return Case(on_hosts(job, separate), busy=True, notes=notes, **truth)


def one_slow_link(random, where):
    job, megabits = draw(random, random.randint(20, 80))
    host, separate = random.randrange(HOSTS), random.random() < 0.5
    onset = random.choice([None, job.settings["steps"] // 3])
    job = dataclasses.replace(job, throttles=[Throttle(host, megabits, where)], onset=onset)
    if not separate and random.random() < 0.25:
        job = dataclasses.replace(job, coordinator=random.randrange(HOSTS))
    sound = dataclasses.replace(job, throttles=(), onset=None)
    return case(
        job,
        separate,
        faults=[Fault("slow_link", job.ranks_of(host))],
        allowed=["network_bound"],
        first_step=onset,
        without_fault=on_hosts(sound, separate) if onset else None,
    )


def link_limited(random):
    return one_slow_link(random, "host")


def link_in_switch(random):
    return one_slow_link(random, random.choice(["uplink", "downlink"]))


def all_links_slow(random):
    job, megabits = draw(random, random.randint(40, 80))
    where = random.choice(["host", "uplink", "downlink"])
    job = dataclasses.replace(job, throttles=[Throttle(i, megabits, where) for i in range(HOSTS)])
    return case(job, random.random() < 0.5, faults=[Fault("network_bound", cause="bandwidth")])


def agents_link_slow(random):
    """The job's own network is sound. Copying its data can take long on shared cores."""
    job, _ = draw(random, 5)
    throttle = Throttle(random.randrange(HOSTS), random.choice([1, 10]), interface="eth0")
    return case(dataclasses.replace(job, throttles=[throttle]), True, allowed=["network_bound"])


CASES = [] if skip_reason() else [link_limited, link_in_switch, all_links_slow, agents_link_slow]
