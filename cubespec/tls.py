"""TLS between hosts. Each end has one self-signed certificate, which the other pinned at the join."""

import contextlib
import hashlib
import os
import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import BaseModel, Field

JOIN_PREFIX = "cwjoin"
KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 4}


class Identity(BaseModel):
    """Both in PEM."""

    certificate: str
    key: str = Field(repr=False)

    @classmethod
    def generate(cls, name: str) -> "Identity":
        """It never expires, since trust in it ends when its pin is removed."""
        from cryptography import x509  # Slow to import, and needed once in a machine's life.
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name[:64])])
        life = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
        draft = x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), *life
        )
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return cls(
            certificate=draft.sign(key, hashes.SHA256()).public_bytes(pem).decode(), key=private.decode()
        )

    @contextlib.contextmanager
    def as_file(self) -> Iterator[str]:
        """OpenSSL reads keys only from files. This one is never on a disk."""
        with open(os.memfd_create("identity"), "w") as file:
            print(self.certificate, self.key, sep="", file=file, flush=True)
            yield f"/proc/self/fd/{file.fileno()}"


def fingerprint(certificate: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def pinned_to(peer: str, own: Identity | None = None, *, as_server: bool = False) -> ssl.SSLContext:
    """Accepts only the holder of that certificate, whatever its address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if as_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=peer)
    if own:
        with own.as_file() as path:
            context.load_cert_chain(path)
    return context


def keep_alive(connection: socket.socket) -> None:
    """So that a peer that has vanished is noticed also on a silent stream."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
