"""Where a process that a test has started, and all of its descendants, can be called."""

import contextlib
import ipaddress

import psutil


def listening(pid=None):
    """The hosts of their listening TCP sockets. IPv4 on an IPv6 socket is given as IPv4."""
    root, hosts = psutil.Process(pid), []
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets = process.net_connections("tcp")
            hosts += [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    return {str(getattr(ipaddress.ip_address(host), "ipv4_mapped", None) or host) for host in hosts}
