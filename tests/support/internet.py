"""A little world of network namespaces: a machine for a cluster, and beyond it every other host.

It has no link to this machine's own network. Run as a module, this file is the servers in it.
"""

import contextlib
import hashlib
import io
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dns.message
import dns.rcode
import dns.rrset

from tests.support.hosts import Host
from tests.support.waiting import until

MACHINE, PUBLIC, OTHER, PRIVATE, MIRROR = (
    "203.0.113.2",
    "203.0.113.10",
    "198.51.100.10",
    "10.77.0.10",
    "10.88.0.10",
)
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
MIRRORS = "10.88.0.0/24"
NAMES = {
    "public.test": PUBLIC,
    "index.public.test": PUBLIC,
    "other.test": OTHER,
    "sneaky.public.test": PRIVATE,
    "forged.test": OTHER,
}


class World:
    def __init__(self, folder):
        self._folder, self._held = folder, contextlib.ExitStack()

    def __enter__(self):
        with self._held as held:
            machine = self._machine = held.enter_context(Host.new())
            outside = held.enter_context(Host.new(beside=machine))
            self.on_machine, self.outside, self.as_user = machine.as_root, outside.as_root, machine.as_user
            machine.ip(
                f"link add wire type veth peer name wire netns {outside.pid}",
                f"address add {MACHINE}/24 dev wire",
                "link set wire up",
                f"route add default via {PUBLIC}",
            )
            others = (f"address add {it}/32 dev wire" for it in (OTHER, PRIVATE, MIRROR))
            outside.ip(f"address add {PUBLIC}/24 dev wire", *others, "link set wire up")
            (resolver := self._folder / "resolv.conf").write_text(f"nameserver {PUBLIC}\n")
            self.run("mount", "--bind", resolver, "/etc/resolv.conf")
            # So that port 80 is refused for being in use, whoever runs the tests.
            machine.run("tee", "/proc/sys/net/ipv4/ip_unprivileged_port_start", stdin="0")
            for prefix in (self.on_machine, self.outside):  # Each ends with its input.
                held.enter_context(
                    subprocess.Popen([*prefix, sys.executable, "-m", __name__], stdin=subprocess.PIPE)
                )
            held.enter_context(self._serve_tls())
            until(lambda: self.fetch(f"http://{PUBLIC}:8080/"))
            until(lambda: self.fetch(f"http://{PUBLIC}/") and self.fetch(f"http://{MACHINE}/"))
            self._held = held.pop_all()
        return self

    def _serve_tls(self):
        """The machine trusts its certificate, which is for every name but `forged.test`. Guests do not."""
        names = ",".join(f"DNS:{it}" for it in NAMES if it != "forged.test")
        self.certificate, key, both = (self._folder / it for it in ("site.crt", "site.key", "site.pem"))
        self.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test site"),
            *("-addext", f"subjectAltName={names}", "-keyout", key, "-out", self.certificate),
        )
        both.write_text(self.certificate.read_text() + key.read_text())
        (trusted := self._folder / "trusted.crt").write_text(
            Path(BUNDLE).read_text() + self.certificate.read_text()
        )
        self.run("mount", "--bind", trusted, BUNDLE)
        command = [*self.outside, sys.executable, "-m", "tests.support.tls_site", both]
        return subprocess.Popen(command, stdin=subprocess.PIPE)

    def __exit__(self, *_):
        self._held.close()

    def network_of(self, pid):
        """Enters that of a process on the machine."""
        return ["nsenter", *self._machine.user_flags, f"--net=/proc/{pid}/ns/net"]

    def run(self, *command):
        return self._machine.run(*command)

    def fetch(self, url, *, from_outside=False):
        command = [
            *(self.outside if from_outside else self.on_machine),
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-m",
            "30",
            url,
        ]
        return subprocess.run(command, capture_output=True, text=True).stdout


def _wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("greeting.py", "print('installed by pip')")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(
            "greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    return buffer.getvalue()


CONTROL = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: A test\n"


def _deb():
    def archive(name, content):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    parts = {
        "debian-binary": b"2.0\n",
        "control.tar": archive("./control", CONTROL.encode()),
        "data.tar": archive("./greeter.txt", b"installed by apt\n"),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode() + content
        for name, content in parts.items()
    )


class _Site(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def do_GET(self):
        deb = _deb()
        facts = f"Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
        body = {
            "/": f"hello {self.client_address[0]}".encode(),
            "/large": bytes(1 << 20),
            "/simple/greeting/": b'<a href="/greeting-1-py3-none-any.whl">1</a>',
            "/greeting-1-py3-none-any.whl": _wheel(),
            "/Packages": (CONTROL + facts).encode(),
            "/greeter.deb": deb,
        }.get(self.path.replace("/./", "/"))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")


def answer_lookups(address_of=NAMES.get):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("", 53))
        while True:
            wire, sender = server.recvfrom(4096)
            answer = dns.message.make_response(query := dns.message.from_wire(wire))
            if address := address_of((name := query.question[0].name).to_text(omit_final_dot=True)):
                answer.answer.append(dns.rrset.from_text(name, 60, "IN", "A", address))
            else:
                answer.set_rcode(dns.rcode.NXDOMAIN)
            server.sendto(answer.to_wire(), sender)


class Server(ThreadingHTTPServer):
    def server_bind(self):  # The usual one looks its own name up.
        self.socket.bind(self.server_address)


if __name__ == "__main__":
    for serve in (answer_lookups, Server(("", 80), _Site).serve_forever):
        threading.Thread(target=serve, daemon=True).start()
    sys.stdin.read()
