"""Keeps the servers of a command that is not ours on loopback, whatever it is written in.

A seccomp filter holds up each call of `bind` until a thread here has seen its address, and narrowed
it if need be. That takes no privilege, and unlike a network namespace it leaves connections alone.
See seccomp_unotify(2).
"""

import concurrent.futures
import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from ctypes import c_long

from pipeline.errors import InputError
from training.distribution import loopback

#: Each processor's AUDIT_ARCH, and its numbers for the calls `seccomp` and `bind`.
_MACHINES = {"x86_64": (0xC000003E, 317, 49), "aarch64": (0xC00000B7, 277, 200)}
# From <linux/prctl.h>, <linux/filter.h> and <linux/seccomp.h>.
_PR_SET_NO_NEW_PRIVS = 38
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_OFFSET, _ARCH_OFFSET = 0, 4
_RET_USER_NOTIF, _RET_ALLOW = 0x7FC00000, 0x7FFF0000
_SET_MODE_FILTER, _FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER = 1, 4, 8
_NOTIF_RECV, _NOTIF_SEND, _FLAG_CONTINUE = 0xC0502100, 0xC0182101, 1
#: The request's id, the calling thread, and the second and third arguments of its call.
_REQUEST, _RESPONSE = struct.Struct("QI28xQI28x"), struct.Struct("QqiI")
_LONGEST_SOCKADDR = 128
# It never listens, so nothing is open even if the filter has no effect.
_PROBE = "import socket; s = socket.socket(); s.bind(('', {})); print(s.getsockname()[0])"


@contextlib.contextmanager
def confined(ports: Collection[int]) -> Iterator[concurrent.futures.Executor]:
    """Yields a thread whose descendants get loopback if they bind one of these free `ports`.

    A filter cannot be taken off again, so it goes on a thread that ends with the block.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            listener = thread.submit(_install_filter).result()
            threading.Thread(target=_supervise, args=(listener, ports), daemon=True).start()
            thread.submit(_probe, min(ports)).result()
        except OSError as error:
            raise InputError(
                f"A whole command would listen on every interface here ({error}). Keeping it on "
                "loopback needs seccomp's user notifications, from Linux 5.5, and permission to "
                "trace child processes. After -- give the trainer's flags, which need neither."
            ) from None
        yield thread


def _install_filter() -> int:
    """Returns the descriptor on which the calls of this thread and its descendants arrive."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        raise OSError(f"this is {platform.system()} on {platform.machine()}")
    arch, seccomp, bind = _MACHINES[platform.machine()]
    steps = [  # The operation, how many steps to skip if true and if false, and the operand.
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, 3, arch),
        (_LOAD, 0, 0, _CALL_OFFSET),
        (_JUMP_IF_EQUAL, 0, 1, bind),
        (_RETURN, 0, 0, _RET_USER_NOTIF),
        (_RETURN, 0, 0, _RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(c_long, (1, 0, 0, 0)))
    # Without SPEC_ALLOW, a kernel before 5.16 would slow the processes with a Spectre mitigation.
    flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW
    if (listener := libc.syscall(*map(c_long, (seccomp, _SET_MODE_FILTER, flags)), program)) < 0:
        raise OSError(f"seccomp: {os.strerror(ctypes.get_errno())}")
    return listener


def _probe(port: int) -> None:
    command = [sys.executable, "-I", "-S", "-c", _PROBE.format(port)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if (said := (done.stdout or done.stderr).strip()) != str(loopback.LOCALHOST):
        raise OSError("a trial gave " + said.rpartition("\n")[2])


def _supervise(listener: int, ports: Collection[int]) -> None:
    """Answers until the last of the processes has ended. If this ends sooner, their calls fail."""
    with open(listener, "rb", buffering=0):
        events = select.poll()
        events.register(listener, select.POLLIN)
        while events.poll()[0][1] != select.POLLHUP:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # A signal came between.
                request = fcntl.ioctl(listener, _NOTIF_RECV, bytes(_REQUEST.size))
                number, caller, address, size = _REQUEST.unpack(request)
                try:
                    _narrow(caller, address, min(size, _LONGEST_SOCKADDR), ports)
                    response = _RESPONSE.pack(number, 0, 0, _FLAG_CONTINUE)
                except (OSError, OverflowError):
                    response = _RESPONSE.pack(number, 0, -errno.EPERM, 0)
                fcntl.ioctl(listener, _NOTIF_SEND, response)


def _narrow(caller: int, address: int, size: int, ports: Collection[int]) -> None:
    with open(f"/proc/{caller}/mem", "r+b", buffering=0) as memory:
        sockaddr = os.pread(memory.fileno(), size, address)
        if loopback.port_of(sockaddr) in ports:
            os.pwrite(memory.fileno(), loopback.narrow(sockaddr)[:size], address)
