"""Keeps TensorFlow's gRPC server on loopback.

TensorFlow binds 0.0.0.0, whatever host its task has, and has no setting for that. So while the
server starts, its calls of `bind` and `listen` come here first. They are redirected in its
libraries' global offset tables, which takes no privilege and nothing of the kernel.
"""

import contextlib
import ctypes
import itertools
import mmap
import os
import platform
import re
import struct
from collections.abc import Iterator, Mapping
from ctypes import c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from training.distribution import loopback

_LIBRARIES = re.compile(rb" (/.*(?:tensorflow|grpc)[^/\n]*\.so[.\d]*)$", re.MULTILINE)
# From <dlfcn.h> and <elf.h>.
_RTLD_DI_LINKMAP = 2
_DT_PLTRELSZ, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_JMPREL = 2, 5, 6, 7, 8, 23
_DT_RELACOUNT = 0x6FFFFFF9
_DYN, _RELA, _SYM = struct.Struct("qQ"), struct.Struct("QQq"), struct.Struct("I20x")


@contextlib.contextmanager
def listening_on(host: loopback.Host, key: str) -> Iterator[None]:
    """Has a server that TensorFlow starts in this block listen only on `host`."""
    refusal = InputError(
        f"{key}.strategy: the cluster in TF_CONFIG is on this machine alone, but TensorFlow would "
        "listen on every interface. fedbeam can prevent that only on Linux, with TensorFlow from "
        "PyPI. Run there, or use strategy: mirrored."
    )
    if platform.libc_ver()[0] != "glibc":
        raise refusal
    libc, bound = ctypes.CDLL(None, use_errno=True), set()

    @ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_uint, use_errno=True)
    def bind(descriptor: int, sockaddr: int, size: int) -> int:
        narrowed = loopback.narrow(ctypes.string_at(sockaddr, size), host)
        if (status := libc.bind(descriptor, narrowed, size)) == 0:
            bound.add(descriptor)
        return status

    @ctypes.CFUNCTYPE(c_int, c_int, c_int, use_errno=True)
    def listen(descriptor: int, backlog: int) -> int:
        # Ctrl-C can cut `bind` short, and an unbound socket would listen on every interface.
        return libc.listen(descriptor, backlog) if descriptor in bound else -1

    with _redirecting({b"bind": bind, b"listen": listen}) as is_redirected:
        if not is_redirected:
            raise refusal
        yield


@contextlib.contextmanager
def _redirecting(functions: Mapping[bytes, Any]) -> Iterator[bool]:
    """Has TensorFlow call these in place of the C library's. Yields whether it imports them all."""
    paths = set(_LIBRARIES.findall(Path("/proc/self/maps").read_bytes()))
    slots = [slot for path in paths for slot in _imports(os.fsdecode(path)) if slot[0] in functions]
    with contextlib.ExitStack() as stack:
        for name, address in slots:
            page, writable = address - address % mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE
            if ctypes.CDLL(None, use_errno=True).mprotect(c_void_p(page), c_size_t(1), writable):
                raise OSError(ctypes.get_errno(), "Could not keep TensorFlow on loopback")
            slot = c_void_p.from_address(address)
            stack.callback(setattr, slot, "value", slot.value)
            slot.value = ctypes.cast(functions[name], c_void_p).value
        yield {name for name, _ in slots} == set(functions)


def _imports(path: str) -> Iterator[tuple[bytes, int]]:
    """Yields each symbol that a loaded library refers to, and where it keeps its address."""
    link_map = ctypes.POINTER(c_size_t)()
    handle = c_void_p(ctypes.CDLL(path, os.RTLD_NOLOAD)._handle)
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    base, _, dynamic = link_map[:3]
    entries = (_read(_DYN, dynamic, index) for index in itertools.count())
    tags = dict(itertools.takewhile(lambda entry: entry[0], entries))
    # The first relocations, which are most of them, name no symbol.
    tables = (_DT_JMPREL, _DT_PLTRELSZ, 0), (_DT_RELA, _DT_RELASZ, tags.get(_DT_RELACOUNT, 0))
    for table, size, first in tables:
        for index in range(first, tags.get(size, 0) // _RELA.size):
            offset, info, _ = _read(_RELA, tags[table], index)
            (name,) = _read(_SYM, tags[_DT_SYMTAB], info >> 32)
            yield ctypes.string_at(tags[_DT_STRTAB] + name), base + offset


def _read(entry: struct.Struct, table: int, index: int) -> Any:
    return entry.unpack(ctypes.string_at(table + index * entry.size, entry.size))
