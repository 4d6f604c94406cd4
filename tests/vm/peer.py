"""Runs in a guest: `serve` answers on TCP and UDP, and `try` says what each `HOST:PORT[/udp]` answers."""

import errno
import hashlib
import socket
import sys
import threading


def answer(connection):
    """Only once the caller has ended its half."""
    with connection:
        seen = hashlib.md5()
        while data := connection.recv(1 << 16):
            seen.update(data)
        connection.sendall(f"{socket.gethostname()} {seen.hexdigest()[:8]}".encode())


def accept(listener):
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]]).start()


def serve():
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", 7000))
    for port in (7001, 7000):
        threading.Thread(target=accept, args=[socket.create_server(("", port))]).start()
    while True:
        data, sender = datagrams.recvfrom(9999)
        datagrams.sendto(data + socket.gethostname().encode(), sender)


def attempt(target):
    host, _, port = target.removesuffix("/udp").partition(":")
    try:
        if target.endswith("/udp"):
            own = socket.socket(type=socket.SOCK_DGRAM)
            own.connect((host, int(port)))
            own.settimeout(60)
            own.send(b"." * 5000)
            return own.recv(9999).removeprefix(b"." * 5000).decode()
        own = socket.create_connection((host, int(port)))
    except socket.gaierror:
        return "unknown"
    except OSError as error:
        return "refused" if error.errno in (errno.ECONNREFUSED, errno.EHOSTUNREACH) else repr(error)
    own.sendall(sent := bytes(range(256)) * 2000)
    own.shutdown(socket.SHUT_WR)
    name, digest = own.makefile().read().split()
    return name if hashlib.md5(sent).hexdigest().startswith(digest) else "damaged"


if __name__ == "__main__":
    serve() if sys.argv[1] == "serve" else print(*map(attempt, sys.argv[2:]))
