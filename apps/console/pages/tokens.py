from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.urls import path
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts import actions
from apps.accounts.models import Scope, Token
from apps.common.errors import Invalid
from apps.console.base import Context, Deletion, FormView
from apps.console.display_names import choices
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Duration, Text
from apps.console.listing import ListPage
from cubespec.environment import client_variables, export_lines
from cubespec.requests import MAX_SECONDS


class Tokens(ListPage):
    template, section = "console/tokens.html", "tokens"

    def context(self) -> Context:
        rows = self.in_project(self.visible(Token)).filter(name__icontains=self.asked("q"))
        return super().context() | {"page": self.sliced(rows.reverse()), "now": timezone.now()}


class TokenForm(Form):
    name = Text(_("Name"), _("What it is for."), required=True)
    project = Choice(_("Project"), required=True)
    scope = Choice(_("Scope"), _("It never does more than you may."), initial=Scope.WRITE, required=True)
    lifetime = Duration(_("Expires after"), _("Blank for never."), initial="90d")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        fields: Any = self.fields
        fields["project"].choices = self.actor.projects().values_list("name", "name")
        scopes = [
            Scope.READ,
            *([Scope.WRITE] if self.actor.writable else []),
            *([Scope.OPERATOR] if self.actor.is_operator else []),
        ]
        fields["scope"].choices = choices(*scopes)


class Issue(FormView):
    form_class, section, title, button = TokenForm, "tokens", _("New token"), _("Create")

    def perform(self, form: Form) -> HttpResponse:
        asked = form.cleaned_data
        if (seconds := asked["lifetime"]) is not None and not 0 < seconds <= MAX_SECONDS:
            raise Invalid({"lifetime": gettext("Give more than 0 seconds, and at most ten years.")})
        token = Token(
            name=asked["name"],
            user=self.actor.user,
            project=self.actor.project(asked["project"]),
            scope=asked["scope"],
        )
        token.expires_at = seconds and timezone.now() + timedelta(seconds=seconds)
        secret = actions.issue_token(self.actor, token)
        variables = client_variables(f"{self.request.scheme}://{self.request.get_host()}", secret)
        return self.show(None, "console/token_issued.html", secret=secret, exports=export_lines(variables))


class Revoke(Deletion):
    model, section = Token, "tokens"
    title, intro = (
        _("Revoke the token %(name)s?"),
        _("Its requests are cut off at once, and the SDK sessions and links that it fetched end."),
    )
    button, done = _("Revoke"), _("Revoked %(name)s.")


urls = [
    path("tokens/", Tokens.as_view(), name="tokens"),
    path("tokens/new/", Issue.as_view(), name="token-new"),
    path("tokens/<int:pk>/delete/", Revoke.as_view(), name="token-delete"),
]
