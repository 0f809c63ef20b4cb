"""Compiles a native function once for a machine, and keeps the code on disk."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any], signature: Any, variant: str) -> Callable[..., Any]:
    """Compiles `function` or loads its cached code. `variant` tells its closures apart."""
    # Numba notices a change to the function's own file alone. It also numbers the codes of one
    # name, and a write that fails can leave one under another's number. So no two share a name.
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    host = binding.get_process_triple(), binding.get_host_cpu_features().flatten()
    cpu = *host, binding.get_host_cpu_name(), numba.config.CPU_NAME, numba.config.CPU_FEATURES
    digest = hashlib.sha256(repr((sources, cpu, numba.__version__, variant)).encode())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    # There may be no folder for the code, or no room. A fault of our own recurs below.
    with contextlib.suppress(Exception):
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
        except (EOFError, pickle.UnpicklingError):
            numba.njit(cache=True)(function).recompile()  # This forgets the damaged file.
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
    return numba.njit(signature, **_OPTIONS)(function)
