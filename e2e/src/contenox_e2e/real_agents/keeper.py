"""Keeps a new network namespace alive, and hands out sockets that listen inside it.

Its stdin is a Unix socket: each byte asks for a listener, and its end ends the keeper.
"""

import fcntl
import socket
import struct

SIOCSIFFLAGS = 0x8914
IFF_UP = 1

if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    channel = socket.socket(fileno=0)
    while channel.recv(1):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            socket.send_fds(channel, [b"."], [listener.fileno()])
