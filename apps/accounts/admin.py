from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import admin as _registers_users  # noqa: F401
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from apps.accounts import actions
from apps.accounts.actors import Actor
from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.accounts.models import AuditEntry, Identity, LoginAttempt, Membership, Project, Token

admin.site.unregister(Group)  # Roles belong to projects.
admin.site.unregister(User)


class UserForm(forms.ModelForm[User]):
    new_password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Blank keeps the present one.",
    )

    class Meta:
        model = User
        fields = ["username", "email", "is_active", "is_superuser"]
        labels = {"is_superuser": "Operator"}

    def clean_new_password(self) -> str:
        if (password := self.cleaned_data["new_password"]) or not self.instance.pk:
            validate_password(password, self.instance)
        return str(password)


@admin.register(User)
class UserAdmin(ActionAdmin):
    form = UserForm
    save_with = actions.save_user
    delete_with = actions.delete_user
    list_display = ["username", "email", "is_superuser", "is_active", "last_login"]
    list_filter = ["is_superuser", "is_active"]
    search_fields = ["username", "email"]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        actions.save_user(Actor.of(request), obj, form.cleaned_data["new_password"] or None)


@admin.register(Identity)
class IdentityAdmin(ActionAdmin):
    list_display = ["user", "issuer", "subject"]
    list_select_related = ["user"]
    search_fields = ["user__username", "subject"]


@admin.register(LoginAttempt)
class LoginAttemptAdmin(ActionAdmin):
    delete_with = actions.forgive_login
    list_display = ["at", "username", "address"]
    search_fields = ["username", "address"]


@admin.register(Project)
class ProjectAdmin(KindAdmin):
    list_display = ["name", "created_at"]
    search_fields = ["name"]


@admin.register(Membership)
class MembershipAdmin(KindAdmin):
    fixed_fields = ["user"]
    list_display = ["user", "project", "role"]
    list_filter = ["role", "project"]
    list_select_related = ["user", "project"]
    search_fields = ["user__username"]


@admin.register(Token)
class TokenAdmin(ActionAdmin):
    delete_with = actions.revoke_token
    list_display = ["name", "prefix", "user", "project", "scope", "expires_at", "last_used_at"]
    list_filter = ["scope", "project"]
    search_fields = ["name", "prefix", "user__username"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.secret = actions.issue_token(Actor.of(request), obj)

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        # A page of its own: Django would keep a message in a cookie or in the database.
        context = {
            **self.admin_site.each_context(request),
            "title": f"Token {obj.name}",
            "secret": obj.secret,
        }
        return TemplateResponse(request, "admin/token_issued.html", context)


@admin.register(AuditEntry)
class AuditEntryAdmin(ActionAdmin):
    list_display = ["at", "actor", "action", "target", "project_name"]
    list_filter = ["action", "project"]
    search_fields = ["actor", "target"]
