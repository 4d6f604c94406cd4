"""What callers may ask of tokens."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, Field

from apps.accounts.models import Scope
from cubespec.fields import Input, Line


class NewToken(Input):
    name: Line
    project: Line | None = None
    scope: Scope = Scope.WRITE
    expires_at: (
        Annotated[
            AwareDatetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
        ]
        | None
    ) = None
