import secrets

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import models

from apps.accounts.models import Project, Token
from apps.deployments.models import Deployment
from apps.sandboxes.models import Sandbox

ID_LENGTH = 16


def new_grant_id() -> str:
    return secrets.token_hex(ID_LENGTH // 2)


class Grant(models.Model):
    """Stands behind the SDK tokens, signed URLs and port links that one credential fetched for one target.

    One with no user stands behind those that the first release handed out, which were the same for everyone.
    """

    id = models.CharField(primary_key=True, max_length=ID_LENGTH, default=new_grant_id, editable=False)
    target = models.CharField(
        max_length=20, db_index=True, help_text="The id in the host names of its ports."
    )
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    sandbox = models.ForeignKey(Sandbox, models.CASCADE, null=True, related_name="+")
    deployment = models.ForeignKey(Deployment, models.CASCADE, null=True, related_name="+")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    token = models.ForeignKey(Token, models.CASCADE, null=True, related_name="+")
    session = models.ForeignKey(Session, models.CASCADE, null=True, editable=False, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"the links to {self.target}"
