"""Has TFF reach its `worker_binary` over a private Unix socket, and not over the network.

The worker runs any graph that it is sent, and has "[::]:", every interface, compiled in. This runs
in TFF's own environment and imports nothing of fedbeam's, so it is loaded by its path.
"""

import functools
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
import tensorflow_federated as tff
from tensorflow_federated.python.core.impl.executor_stacks import executor_factory

_BINARY = Path(tff.__file__).with_name("data") / "worker_binary"
# The worker appends its port to this. With "unix:", that makes a name in its working folder.
_EVERY_INTERFACE, _UNIX, _PORT = b"[::]:", b"unix:", "1"
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1)]


def keep_private() -> None:
    """Makes every later execution context use the private socket, a user's own too."""
    executor_factory.local_cpp_executor_factory = _executors
    tff.framework.local_cpp_executor_factory = _executors


def _executors(
    *,
    default_num_clients: int = 0,
    max_concurrent_computation_calls: int = -1,
    stream_structs: bool = False,
) -> Any:
    stub = tff.framework.RemoteExecutorGrpcStub(_connect(max_concurrent_computation_calls))

    def executor(cardinalities: dict[Any, int]) -> Any:
        remote = tff.framework.RemoteExecutor(stub, stream_structs=stream_structs)
        remote.set_cardinalities({tff.CLIENTS: default_num_clients, **cardinalities})
        return remote

    return tff.framework.ResourceManagingExecutorFactory(executor)


@functools.cache
def _connect(concurrent_calls: int) -> grpc.Channel:
    """Starts a worker. Only this user can enter its folder, which is gone once it listens."""
    flags = [f"--port={_PORT}", f"--max_concurrent_computation_calls={concurrent_calls}"]
    copy = _copy_for_unix()
    with tempfile.TemporaryDirectory() as folder:
        program, socket = Path(folder, _BINARY.name), Path(folder, _PORT)
        program.symlink_to(f"/proc/self/fd/{copy}")  # For `ps` to show its usual name.
        worker = subprocess.Popen([program, *flags], cwd=folder, pass_fds=[copy])
        os.close(copy)
        while not socket.exists():
            if worker.poll() is not None:
                raise ChildProcessError(
                    f"it ended with status {worker.returncode}. See that TMPDIR can hold a socket."
                )
            time.sleep(0.01)
        # An address holds only 107 bytes. One by this descriptor is short, and outlasts the folder.
        descriptor = os.open(socket, os.O_PATH)
    threading.Thread(target=_end_with, args=[worker], daemon=True).start()
    channel = grpc.insecure_channel(f"unix:/proc/self/fd/{descriptor}", _CHANNEL_OPTIONS)
    grpc.channel_ready_future(channel).result()
    return channel


def _copy_for_unix() -> int:
    """Returns the descriptor of a patched worker. It is in memory, so no kill leaves it behind."""
    copy = os.memfd_create(_BINARY.name)
    with _BINARY.open("rb") as source, open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    with mmap.mmap(copy, 0) as image:
        at = image.find(_EVERY_INTERFACE)
        if at < 0 or at != image.rfind(_EVERY_INTERFACE):
            raise ValueError(f"{_BINARY} is not the published build. Install TFF from PyPI.")
        image[at : at + len(_UNIX)] = _UNIX
    return copy


def _end_with(worker: "subprocess.Popen[bytes]") -> None:
    """Exits when the worker does, as TFF would go on calling a dead one for ever."""
    print(f"Its worker_binary ended with status {worker.wait()}.", file=sys.stderr)
    os._exit(1)
