"""The certificates that a joined node accepts as its control plane's."""

import contextlib
import hashlib
import json
import os
import re
import ssl
from collections.abc import Callable
from pathlib import Path

from cubenode import layout
from cubenode.config import NodeConfig
from cubespec import tls


def _membership(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def stored_in(file: Path, token: str) -> str | None:
    """In PEM. What the node stored before it last joined does not count."""
    with contextlib.suppress(FileNotFoundError):
        if (stored := json.loads(file.read_bytes()))["membership"] == _membership(token):
            return str(stored["certificates"])
    return None


class TrustedCertificates:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self.pem = config.remote.cluster_certificate if config.remote else ""
        self.pem = (self.pem and stored_in(layout.TRUST, config.token)) or self.pem
        self.on_change: Callable[[], object] = lambda: None

    @property
    def certificates(self) -> list[str]:
        return re.findall(r"-----BEGIN .*?-----END CERTIFICATE-----\n?", self.pem, re.DOTALL)

    @property
    def fingerprints(self) -> set[str]:
        return set(map(tls.fingerprint, self.certificates))

    def includes(self, der: bytes) -> bool:
        return der in map(ssl.PEM_cert_to_DER_cert, self.certificates)

    def replace(self, certificates: list[str]) -> None:
        """They reach the disk before the control plane is told, as it then stops using the old one."""
        pem, draft = "".join(certificates), layout.TRUST.with_suffix(".draft")
        with draft.open("w") as file:
            json.dump({"format": 1, "membership": _membership(self._config.token), "certificates": pem}, file)
            file.flush()
            os.fsync(file)
        draft.replace(layout.TRUST)
        os.fsync(folder := os.open(layout.STATE, os.O_RDONLY))
        os.close(folder)
        self.pem = pem
        self.on_change()
