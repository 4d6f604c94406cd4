"""A real OpenID Connect provider, on loopback."""

import json
import subprocess
from pathlib import Path

from tests.support.hosts import free_ports


class Provider:
    def __init__(self, folder, callback, inside=()):
        (port,), self._file = free_ports(1), folder / "person.json"
        self._command = [
            *inside,
            "node",
            Path(__file__).with_name("oidc_provider.js"),
            str(port),
            callback,
            self._file,
        ]
        self.url = f"http://127.0.0.1:{port}"
        self.settings = {
            "CUBEWEB_OIDC_ISSUER": self.url,
            "CUBEWEB_OIDC_CLIENT_ID": "cubeweb",
            "CUBEWEB_OIDC_CLIENT_SECRET": "the client's secret",
        }

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        assert "listening\n" in iter(self._process.stdout.readline, "")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def expects(self, sub, **claims):
        """With no subject, the next person says no."""
        self._file.write_text(json.dumps({"sub": sub, **claims}))
