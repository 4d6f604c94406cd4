import contextlib
from urllib.parse import urlsplit

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid
from apps.kinds.binding import Binding, Values
from apps.webhooks import addresses
from apps.webhooks.models import Webhook, new_secret
from cubespec.kinds import webhook

MOST_IN_A_PROJECT = 20


class Webhooks(Binding[Webhook]):
    # Viewers do not see one, since its URL is often the receiver's only secret.
    model, kind, seen_by = Webhook, webhook.KIND, Role.MEMBER

    def check(self, actor: Actor, row: Webhook, before: Webhook | None) -> None:
        super().check(actor, row, before)
        row.secret = row.secret or new_secret()
        host = str(urlsplit(row.url).hostname)
        with contextlib.suppress(ValueError):  # A name is checked at each connection.
            if (not before or before.url != row.url) and not addresses.is_allowed(host):
                raise Invalid({"url": addresses.refusal(host)})
        if not before and _count_in(row.project) >= MOST_IN_A_PROJECT:
            message = f"Project {row.project} has {MOST_IN_A_PROJECT} webhooks, which is the limit."
            raise Conflict(message, code="too_many")

    def audited(self, row: Webhook, before: Webhook | None) -> Values:
        return {"host": urlsplit(row.url).hostname, "events": row.events, "paused": row.paused}


def _count_in(project: Project) -> int:
    Project.objects.select_for_update(no_key=True).filter(pk=project.pk).first()
    return project.webhooks.count()
