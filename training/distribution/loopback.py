"""Turns a socket address that means every interface into one that means only this machine."""

import socket
import sys
from ipaddress import IPv4Address, IPv6Address

Host = IPv4Address | IPv6Address
LOCALHOST = IPv4Address("127.0.0.1")

#: Where the host lies in a `struct sockaddr` of each family.
_HOST = {socket.AF_INET.value: slice(4, 8), socket.AF_INET6.value: slice(8, 24)}


def port_of(sockaddr: bytes) -> int | None:
    return int.from_bytes(sockaddr[2:4], "big") if _family(sockaddr) in _HOST else None


def narrow(sockaddr: bytes, host: Host = LOCALHOST) -> bytes:
    """Returns `sockaddr` with `host` in place of 0.0.0.0 or ::, and any other address as it is."""
    place = _HOST.get(_family(sockaddr))
    if place is None or any(sockaddr[place]):
        return sockaddr
    if _family(sockaddr) == socket.AF_INET:
        host = host if host.version == 4 else LOCALHOST
    elif host.version == 4:
        host = IPv6Address(f"::ffff:{host}")  # How an IPv6 socket takes IPv4.
    return sockaddr[: place.start] + host.packed + sockaddr[place.stop :]


def _family(sockaddr: bytes) -> int:
    return int.from_bytes(sockaddr[:2], sys.byteorder)
