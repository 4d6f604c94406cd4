"""A volume's token stands for the API key that got it, on that one volume, and ends with that key."""

import re

from apps.accounts.actors import Actor
from apps.accounts.models import Token
from apps.common.errors import Refusal
from apps.ports import access
from apps.sandboxes.models import Volume

PURPOSE = "e2b volume"


def token_for(actor: Actor, volume: Volume) -> str:
    assert actor.token
    return f"{actor.token.pk}.{access.token_for(f'{volume.pk} {actor.token.digest}', PURPOSE)}"


def holder_of(given: str, volume_id: str) -> Actor:
    match = re.fullmatch(r"([0-9]{1,18})\.([0-9a-f]+)", given)
    key = Token.valid().filter(pk=match[1]).first() if match else None
    if not (match and key and access.opens(match[2], f"{volume_id} {key.digest}", PURPOSE)):
        raise Refusal(
            "The token is not this volume's, or its API key has expired or been revoked.", status=401
        )
    return Actor(key.user, key)
