"""An OpenID Connect provider, as the settings describe it."""

from dataclasses import dataclass, field
from datetime import timedelta

ROLES = ("viewer", "member", "admin")  # Each includes those before it.
OPERATOR = "operator"
EVERYONE = "*"  # The group that all of the provider's users are in.


@dataclass(frozen=True)
class SignOn:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str
    scopes: list[str]
    groups_claim: str
    groups: dict[str, list[tuple[str, str]]]
    session: timedelta
