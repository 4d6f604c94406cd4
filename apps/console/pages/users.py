from typing import Any

from django.conf import settings
from django.contrib.auth import authenticate, update_session_auth_hash
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts import actions, sign_on
from apps.accounts.models import Identity
from apps.common.errors import Invalid
from apps.console.base import Context, Deletion, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Password, Switch, Text
from apps.console.listing import ListPage


class Users(ListPage):
    template, section, for_operators = "console/users.html", "users", True

    def context(self) -> Context:
        rows = self.visible(User).filter(username__icontains=self.asked("q"))
        return super().context() | {"page": self.sliced(rows.prefetch_related("memberships__project"))}


class UserForm(Form):
    username = Text(_("Username"), required=True)
    password = Password(_("Password"), _("Blank keeps the present one."))
    subject = Text(_("Subject"), _("Who they are at the sign-on provider."), max_length=255)
    is_superuser = Switch(_("Operator"), _("Sees every project, and runs the cluster."))
    is_active = Switch(_("May log in and use tokens"), initial=True)


class EditUser(FormView):
    model, form_class, section, for_operators = User, UserForm, "users", True
    title = _("User %(name)s")

    def initial(self) -> Context:
        if not self.kwargs:
            return {}
        subject = Identity.objects.filter(user=self.row).values_list("subject", flat=True).first()
        own = {name: getattr(self.row, name) for name in ("username", "is_superuser", "is_active")}
        return own | {"subject": subject}

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        if not self.kwargs:
            form.fields["password"].required, form.fields["password"].help_text = not settings.SIGN_ON, ""
        if not settings.SIGN_ON:
            del form.fields["subject"]
        return form

    @transaction.atomic
    def perform(self, form: Form) -> None:
        user, password = self.row if self.kwargs else User(), form.cleaned_data.pop("password")
        subject = form.cleaned_data.pop("subject", None)
        for name, value in form.cleaned_data.items():
            setattr(user, name, value)
        actions.save_user(self.actor, user, password)
        if "subject" in form.changed_data:
            sign_on.link(self.actor, user, subject)
        if password and user == self.actor.user:
            update_session_auth_hash(self.request, user)


class DeleteUser(Deletion):
    model, section, for_operators = User, "users", True
    title, intro = (
        _("Delete the user %(name)s?"),
        _("Their tokens and memberships go too. Their sandboxes stay."),
    )


class PasswordForm(Form):
    present = Password(_("Present password"), purpose="current-password", required=True)
    password = Password(_("New password"), required=True)
    again = Password(_("The new one again"), required=True)


class ChangePassword(FormView):
    form_class, title, done = (
        PasswordForm,
        _("Change your password"),
        _("Your password is changed, and you are logged out elsewhere."),
    )

    def perform(self, form: Form) -> HttpResponse:
        user, typed = self.actor.user, form.cleaned_data
        assert user
        try:
            if not authenticate(self.request, username=user.username, password=typed["present"]):
                raise Invalid({"present": gettext("That is not your password.")})
        except ValidationError as throttled:
            raise Invalid({"present": throttled.messages[0]}) from None
        if typed["again"] != typed["password"]:
            raise Invalid({"again": gettext("The two differ.")})
        actions.change_own_password(self.actor, typed["password"])
        update_session_auth_hash(self.request, user)
        return self.finish(reverse("console"))


urls = [
    path("users/", Users.as_view(), name="users"),
    path("users/new/", EditUser.as_view(title=_("New user")), name="user-new"),
    path("users/<int:pk>/edit/", EditUser.as_view(), name="user-edit"),
    path("users/<int:pk>/delete/", DeleteUser.as_view(), name="user-delete"),
    path("password/", ChangePassword.as_view(), name="password"),
]
