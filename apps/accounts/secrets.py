"""Bearer secrets. They are long and random, so a fast hash is enough to store them."""

import hashlib
import secrets


def generate(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(24)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def from_header(authorization: str) -> str | None:
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None
