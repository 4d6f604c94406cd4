import re
from datetime import timedelta
from typing import Any, ClassVar

from django.http import HttpResponse
from django.urls import path, reverse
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
from cubespec.environment import client_variables, export_lines, login_code
from cubespec.fields import MAX_SECONDS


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
    form_class: ClassVar[type[Form]] = TokenForm
    section, title, button = "tokens", _("New token"), _("Create")

    def asked_for(self, form: Form) -> Token:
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
        return token

    def perform(self, form: Form) -> HttpResponse:
        secret = actions.issue_token(self.actor, self.asked_for(form))
        variables = client_variables(f"{self.request.scheme}://{self.request.get_host()}", secret)
        return self.show(None, "console/token_issued.html", secret=secret, exports=export_lines(variables))


class AuthorizeForm(TokenForm):
    code = Text(_("Code"), _("As your terminal shows it."), example="ABCD-1234", required=True)
    field_order = ["code"]


class Authorize(Issue):
    """`cubeweb auth login` has made a secret, and sends only its hash. The code is a part of that hash."""

    form_class, title, button = AuthorizeForm, _("Log the command line in?"), _("Allow")
    intro = _("Go on only if you have just run cubeweb auth login yourself. Whoever ran it gets your access.")

    def initial(self) -> Context:
        return {"lifetime": "30d"} | {
            it: self.request.GET[it] for it in ("name", "project") if it in self.request.GET
        }

    def perform(self, form: Form) -> HttpResponse:
        digest, prefix = (self.request.GET.get(it, "") for it in ("digest", "prefix"))
        if not re.fullmatch("[0-9a-f]{64} cw_[0-9a-f]{6}", f"{digest} {prefix}"):
            raise Invalid({"": gettext("The link is not whole. Copy all of it from the terminal.")})
        if re.sub("[- ]", "", form.cleaned_data["code"]).upper() != login_code(digest).replace("-", ""):
            raise Invalid({"code": gettext("That is not the code of this link.")})
        if not Token.objects.filter(digest=digest, user=self.actor.user).exists():
            actions.accept_token(self.actor, self.asked_for(form), digest, prefix)
        return self.finish(
            reverse("tokens"), gettext("The command line is logged in. Go back to your terminal.")
        )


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
    path("authorize/", Authorize.as_view(), name="authorize"),
    path("tokens/<int:pk>/delete/", Revoke.as_view(), name="token-delete"),
]
