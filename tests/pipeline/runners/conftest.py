import ipaddress
import socket

import pytest

#: Many pieces, shards and groups of clients from a small file.
MANY_TASKS = {
    "piece_bytes": 4000,
    "shard_bytes": 20_000,
    "features": {"row": "integer", "amount": "numeric", "city": "categorical"},
    "label": {"column": "label"},
    "client": {"column": "user"},
}


@pytest.fixture
def prepare_visits(write_table, prepare_data, visits):
    """Prepares one file, as many tasks, with these flags of Beam's."""
    path = write_table(**visits)
    return lambda *flags, **keys: prepare_data(path, beam_args=flags, **MANY_TASKS | keys)


@pytest.fixture
def loopback_only(monkeypatch):
    """Stops any look-up of a name and any connection beyond this machine, and fails the test."""
    tried = []

    def check(host):
        try:
            if host == "localhost" or ipaddress.ip_address(host).is_loopback:
                return
        except ValueError:
            pass
        tried.append(host)
        raise OSError(f"a test may not reach {host}")

    def guard(owner, name, host_of):
        original = getattr(owner, name)

        def guarded(*arguments, **keywords):
            check(host_of(*arguments))
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda host, *_: host)
    for name in ("connect", "connect_ex"):
        guard(socket.socket, name, lambda _, address: address[0])
    yield
    assert not tried
