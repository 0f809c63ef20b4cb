"""The cluster that the environment variable `TF_CONFIG` describes."""

import json
import os
import re
from typing import Any, NamedTuple

from pipeline.errors import InputError

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Cluster(NamedTuple):
    """The addresses of each of its `jobs`, and which of them this process is."""

    jobs: dict[str, list[str]]
    job: str
    task: int

    @property
    def addresses(self) -> list[str]:
        """By rank. The first is the chief's."""
        return [address for job in _JOBS for address in self.jobs.get(job, [])]

    @property
    def rank(self) -> int:
        return self.addresses.index(self.jobs[self.job][self.task])


def read_cluster(key: str) -> Cluster:
    """Raises InputError for what TensorFlow would train alone on, wait for ever on, or crash on."""
    try:
        if not (text := os.environ.get("TF_CONFIG", "").strip()):
            raise ValueError("it is not set")
        return _parse(json.loads(text))
    except ValueError as error:
        cause = f"it is not JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(
            f"{key}.strategy: multi_worker needs the environment variable TF_CONFIG, but {cause}. "
            f"Give each process its own, as in {_EXAMPLE}."
        ) from None


def _parse(config: Any) -> Cluster:
    for part in ("cluster", "task"):
        if not (isinstance(config, dict) and isinstance(config.get(part), dict)):
            raise ValueError(f'it has no "{part}" mapping')
    jobs = {job: addresses for job, addresses in config["cluster"].items() if addresses != []}
    for job, addresses in jobs.items():
        if job not in _JOBS:
            raise ValueError(f"its cluster has the job {job!r}, which is neither chief nor worker")
        if not (isinstance(addresses, list) and all(map(_is_address, addresses))):
            raise ValueError(f"its cluster.{job} is not a list of host:port")
    if len(jobs.get("chief", [])) > 1:
        raise ValueError("its cluster has more than one chief")
    job, task = config["task"].get("type"), config["task"].get("index")
    if not (isinstance(job, str) and job in jobs):
        raise ValueError(f"its task.type, {job!r}, is not a job of its cluster")
    if not (str(task).isdecimal() and int(task) < len(jobs[job])):
        raise ValueError(f"its task.index, {task!r}, is not from 0 to {len(jobs[job]) - 1}")
    cluster = Cluster(jobs, job, int(task))
    if len(set(cluster.addresses)) < len(cluster.addresses):
        raise ValueError("its cluster lists an address twice")
    return cluster


def _is_address(value: object) -> bool:
    found = re.fullmatch(r"[^\s/]+:([0-9]{1,5})", value) if isinstance(value, str) else None
    return found is not None and 0 < int(found[1]) < 2**16
