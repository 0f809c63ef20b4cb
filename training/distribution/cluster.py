"""Reads the cluster that the environment variable `TF_CONFIG` describes."""

import ipaddress
import json
import os
import re
import socket
from typing import Any, NamedTuple

from pipeline.errors import InputError
from training.distribution import loopback

_JOBS = ("chief", "worker", "ps")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_SERVERS_EXAMPLE = (
    '{"cluster": {"chief": ["a:2222"], "worker": ["b:2222"], "ps": ["c:2222"]}, '
    '"task": {"type": "chief", "index": 0}}'
)


class Cluster(NamedTuple):
    """Holds the addresses of each of its `jobs`, and which of them this process is."""

    jobs: dict[str, list[str]]
    job: str
    task: int

    @property
    def addresses(self) -> list[str]:
        """Returns the addresses by rank. The first is the chief's."""
        return [address for job in _JOBS for address in self.jobs.get(job, [])]

    @property
    def rank(self) -> int:
        return self.addresses.index(self.jobs[self.job][self.task])

    def loopback_host(self) -> loopback.Host | None:
        """Returns this process's host, if the whole cluster is on loopback."""
        if all(map(_loopback_host, self.addresses)):
            return _loopback_host(self.addresses[self.rank])
        return None


def implied_strategy() -> str | None:
    """Returns the strategy that the environment has been set up for, if any."""
    if text := os.environ.get("TF_CONFIG", "").strip():
        try:
            jobs = json.loads(text).get("cluster", {})
            if jobs.get("ps"):
                return "parameter_server"
            if sum(map(len, jobs.values())) > 1:
                return "multi_worker"
        except (ValueError, TypeError, AttributeError):
            return "multi_worker"  # Which then says what is wrong with it.
    return "tpu" if os.environ.get("TPU_NAME") else None


def read_cluster(key: str, strategy: str = "multi_worker") -> Cluster:
    """Reads `TF_CONFIG`, and refuses what TensorFlow would train alone, hang or crash on."""
    try:
        if not (text := os.environ.get("TF_CONFIG", "").strip()):
            raise ValueError("it is not set")
        return _parse(json.loads(text), with_servers=strategy == "parameter_server")
    except ValueError as error:
        cause = f"it is not JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
        example = _SERVERS_EXAMPLE if strategy == "parameter_server" else _EXAMPLE
        raise InputError(
            f"{key}.strategy: {strategy} needs the environment variable TF_CONFIG, but {cause}. "
            f"Give each process its own, as in {example}."
        ) from None


def _parse(config: Any, *, with_servers: bool) -> Cluster:
    for part in ("cluster", "task"):
        if not (isinstance(config, dict) and isinstance(config.get(part), dict)):
            raise ValueError(f'it has no "{part}" mapping')
    jobs = {job: addresses for job, addresses in config["cluster"].items() if addresses != []}
    known = _JOBS if with_servers else _JOBS[:2]
    for job, addresses in jobs.items():
        if job not in known:
            names = " nor ".join(known)
            raise ValueError(f"its cluster has the job {job!r}, which is neither {names}")
        if not (isinstance(addresses, list) and all(map(_is_address, addresses))):
            raise ValueError(f"its cluster.{job} is not a list of host:port")
    if with_servers and (missing := [job for job in _JOBS if job not in jobs]):
        raise ValueError(f"its cluster has no {missing[0]}")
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


def _loopback_host(address: str) -> loopback.Host | None:
    try:
        entries = socket.getaddrinfo(address.rpartition(":")[0].strip("[]"), None)
    except (OSError, UnicodeError):  # Such as the name of a machine that is yet to start.
        return None
    hosts = [ipaddress.ip_address(entry[4][0]) for entry in entries]
    hosts = [getattr(host, "ipv4_mapped", None) or host for host in hosts]
    if not all(host.is_loopback or host.is_unspecified for host in hosts):
        return None
    host = min(hosts, key=lambda host: host.version)
    if host.is_unspecified:  # A call to 0.0.0.0 or :: goes to loopback.
        return ipaddress.ip_address("127.0.0.1" if host.version == 4 else "::1")
    return host


def _is_address(value: object) -> bool:
    match = re.fullmatch(r"[^\s/]+:([0-9]{1,5})", value) if isinstance(value, str) else None
    return match is not None and 0 < int(match[1]) < 2**16
