"""The routes of users, which only operators may use."""

from typing import Annotated, Any

from django.contrib.auth.models import User
from django.db import transaction
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import actions, sign_on
from apps.common.rest import Pages, body
from apps.kinds import writing
from apps.kinds.api import Deletes, routed
from cubespec.fields import Input, Line, Text

COLUMNS = {"username": "username", "email": "email", "operator": "is_superuser", "active": "is_active"}


class UserChange(Input):
    """Only the fields that are given change."""

    username: Line = ""
    email: Text = ""
    operator: bool = False
    active: bool = Field(default=True, description="Whether they may log in and use tokens.")
    password: Line | None = Field(
        default=None, description="With none, a new user cannot log in by password."
    )
    subject: Annotated[Line, Field(max_length=255)] | None = Field(
        default=None, description="Who they are at the OpenID Connect provider. Null removes the link."
    )


class NewUser(UserChange):
    """Somebody who can be given roles."""

    username: Line


class UserSerializer(serializers.ModelSerializer[User]):
    operator = serializers.BooleanField(source="is_superuser")
    active = serializers.BooleanField(source="is_active")
    subject = serializers.CharField(source="identity.subject", allow_null=True)
    created_at = serializers.DateTimeField(source="date_joined")

    class Meta:
        model = User
        fields = read_only_fields = [
            "username",
            "email",
            "operator",
            "active",
            "subject",
            "last_login",
            "created_at",
        ]


class ByUsername(Pages):
    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return ("username",)


@routed()
class UserViewSet(Deletes[User]):
    queryset = User.objects.select_related("identity")
    serializer_class = UserSerializer
    pagination_class = ByUsername
    lookup_field = "username"

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.actor.require_operator()

    @transaction.atomic
    def _save(self, user: User, change: UserChange) -> User:
        for name in change.model_fields_set & COLUMNS.keys():
            setattr(user, COLUMNS[name], getattr(change, name))
        actions.save_user(self.actor, user, change.password)
        if "subject" in change.model_fields_set:
            sign_on.link(self.actor, user, change.subject)
        self.kwargs["username"] = user.username
        return self.get_object()

    @extend_schema(request=NewUser)
    def create(self, request: Request) -> Response:
        return self.answer(self._save(User(), body(NewUser, request)), 201)

    @extend_schema(request=UserChange)
    def partial_update(self, request: Request, username: str) -> Response:
        """Only the fields that are given change."""
        with transaction.atomic():
            return self.answer(self._save(writing.lock(self.get_object()), body(UserChange, request)))
