"""What is particular to one guest's network. It is part of the sandbox's record."""

from pydantic import BaseModel

from cubespec.network import NetworkPolicy

LEARNED_KEPT = 512


class Forward(BaseModel):
    """A port of the machine. The uplink passes it to the relay port, and the firewall on to the guest."""

    protocol: str
    address: str
    port: int
    relay_port: int
    guest_port: int


class Guest(BaseModel):
    policy: NetworkPolicy = NetworkPolicy()
    forwards: list[Forward] = []
    learned: dict[str, str] = {}  # For each address, the allowed name that it was the answer to.

    @property
    def needs_rules(self) -> bool:
        return bool(self.forwards) or self.policy != NetworkPolicy()

    def learn(self, name: str, addresses: list[str]) -> bool:
        """Returns whether any was new."""
        if all(self.policy.allows_name(self.learned.get(it, "")) for it in addresses):
            return False
        self.learned = dict(list((self.learned | dict.fromkeys(addresses, name)).items())[-LEARNED_KEPT:])
        return True
