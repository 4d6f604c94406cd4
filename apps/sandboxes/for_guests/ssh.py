"""The command that serves one SSH connection in a guest. The caller's token has let them in already."""

from importlib import resources
from typing import Annotated, Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pydantic import Field

from cubespec.fields import Input, Line

NO_SERVER = 127  # The script's status for that.
ADVICE = (
    "Its image has no SSH server. Add OpenSSH's, as with `apt-get install openssh-server` or "
    "`apk add openssh`. It need not be started."
)
SCRIPT = resources.files(__package__).joinpath("ssh.sh").read_text()


class SshLogin(Input):
    user: Line | None = None
    key: Annotated[str, Field(pattern=r"^[a-z][-@.a-z0-9]{1,60} [A-Za-z0-9+/=]{1,4000}$")]


def command_for(login: SshLogin) -> dict[str, Any]:
    """The host's key is new each time, since the cluster's TLS already says who answers."""
    host_key = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return {
        "command": ["/bin/sh", "-c", SCRIPT, "sshd"],
        "shown": ["sshd"],
        "env": {"CUBEWEB_SSH_HOST_KEY": host_key.decode(), "CUBEWEB_SSH_CLIENT_KEY": login.key},
        "user": login.user,
        "stdin": True,
        "timeout": None,
        "is_login": True,
    }
