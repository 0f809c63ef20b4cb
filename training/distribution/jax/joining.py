"""Joins this process to the others of a cluster or of a TPU pod, once and for all its runs."""

import contextlib
import functools
import logging
import os
import socket
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import cloud_tpu_init, xla_bridge
from jaxlib import _jax

from pipeline.errors import InputError
from training.distribution import loopback
from training.distribution.cluster import Cluster, read_cluster
from training.distribution.jax.coordinator import Coordinator, Ending
from training.distribution.process_group import ProcessGroup

log = logging.getLogger("fedbeam")

_JOIN_SECONDS = 1800
#: A process that has been silent for so long is lost. Its heartbeat needs nothing of Python.
_SILENT_SECONDS = 20

_coordinator: Coordinator | None = None


def join(strategy: str, key: str) -> ProcessGroup:
    """Returns a new group of all the processes of `multi_worker` or `tpu`."""
    global _coordinator
    if _coordinator is None:
        ending = _join_pod(key) if strategy == "tpu" else _join_cluster(key)
        if ending is None:
            return ProcessGroup()
        _coordinator = Coordinator(ending)
    return _coordinator.group()


def _join_cluster(key: str) -> Ending | None:
    cluster = read_cluster(key)
    if (size := len(cluster.addresses)) == 1:
        return None
    if xla_bridge.backends_are_initialized() or jax.distributed.is_initialized():
        raise InputError(
            f"{key}.strategy: JAX has already started in this process, so it can no longer join a "
            "cluster. Run the trainer's own command, in a new process on each worker."
        )
    log.info("%s: worker %d is waiting for all %d to start.", key, cluster.rank, size)
    host, port = cluster.loopback_host(), int(cluster.addresses[0].rpartition(":")[2])
    if cluster.rank == 0:
        _check_free(cluster, host, port)
    listening = "[::]" if host is None else f"[{host}]" if host.version == 6 else str(host)
    with _on_loopback(host) if host else contextlib.nullcontext():
        return _initialize(
            coordinator_address=cluster.addresses[0],
            coordinator_bind_address=f"{listening}:{port}",
            num_processes=size,
            process_id=cluster.rank,
            cluster_detection_method="deactivate",  # Which could ask a metadata server.
        )


def _join_pod(key: str) -> Ending | None:
    def refusal(cause: str) -> InputError:
        return InputError(
            f"{key}.strategy: JAX finds no TPU here ({cause}). Run on a TPU VM with fedbeam's "
            "extra `tpu`, or use another strategy."
        )

    if not _has_tpu():
        raise refusal("the machine has none, or libtpu is not installed")
    ending = None
    try:
        if not (xla_bridge.backends_are_initialized() or jax.distributed.is_initialized()):
            with contextlib.suppress(ValueError):  # It finds no pod around this TPU.
                ending = _initialize()
        jax.devices("tpu")
    except RuntimeError as error:
        raise refusal(str(error).strip().partition("\n")[0]) from error
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError(
            f"{key}.strategy: JAX has started on this pod without its coordinator. Run the "
            "trainer's own command, in a new process on each host."
        )
    return ending or (Ending("") if jax.distributed.is_initialized() else None)


def _has_tpu() -> bool:
    """Goes by the PCI bus and libtpu. Without one, `initialize` would look for other clusters."""
    return cloud_tpu_init.running_in_cloud_tpu_vm


def _initialize(**cluster: Any) -> Ending:
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    jax.config.update("jax_check_proxy_envs", not cluster)
    ending = Ending(
        "Could not join the cluster. Check that all its workers start within "
        f"{_JOIN_SECONDS // 60} minutes, and that none of an earlier attempt is still running."
    )
    try:
        jax.distributed.initialize(
            **cluster,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_SILENT_SECONDS,
        )
        jax.devices()  # Only now does it start them, and open Gloo's port.
    except BaseException:
        ending.cancel()
        raise
    return ending


def _check_free(cluster: Cluster, host: loopback.Host | None, port: int) -> None:
    """JAX would crash on a port that is taken."""
    family = socket.AF_INET6 if host and host.version == 6 else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((str(host or ""), port))
    except OSError as error:
        raise ConnectionError(
            f"Could not join the cluster as {cluster.addresses[0]} ({error.strerror}). Check that "
            "the port is free, and that no worker of an earlier attempt is still running."
        ) from error


@contextlib.contextmanager
def _on_loopback(host: loopback.Host) -> Iterator[None]:
    """Gloo would listen where the machine's name resolves, and JAX has no setting for that."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(make, hostname=str(host))
    try:
        yield
    finally:
        _jax.make_gloo_tcp_collectives = make
