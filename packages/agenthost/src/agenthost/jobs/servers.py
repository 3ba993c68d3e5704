"""Ends the servers that an agent has left running, before its work is checked.

Without a network of its own, a check may be answered by such a server, from files that are not in
the patch. Only a process of the agent's that listens on a port is ended, and only if it began
during the turns: those that were there before are parts of the agent, such as its MCP servers.
"""

import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_GRACE_SECONDS, _POLL_SECONDS = 3, 0.02


def end_servers(pids: Collection[int]) -> list[str]:
    """End those of these processes that listen on a TCP port, and return their names. It blocks."""
    servers = {}
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if any(each.status == psutil.CONN_LISTEN for each in process.net_connections("tcp")):
                servers[process] = process.name()
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in servers:
            with suppress(psutil.Error):
                end(process)
        # `psutil.wait_procs` would reap a terminal's process, whose exit status the agent may want.
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_alive, servers)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    return sorted(set(servers.values()))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
