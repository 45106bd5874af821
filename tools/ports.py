"""Reserves a TCP port for a job's rendezvous, as dist::ReservedPort does in C++."""

import socket


def reserve() -> int:
    """Returns a port of the loopback address, and holds it until this process ends.

    The system then gives it to no process that asks for any free port. A server that names it and
    sets SO_REUSEADDR, as c10d's store does, can still listen on it.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port: int = holder.getsockname()[1]
    holder.detach()
    return port
