from typing import Any

from django.db.models import QuerySet
from drf_spectacular.authentication import SessionScheme
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import actions
from apps.accounts import members_api as members_api
from apps.accounts import users_api as users_api
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Token
from apps.accounts.requests import NewToken
from apps.common.rest import body
from apps.kinds.api import ActorViewSet as ActorViewSet
from apps.kinds.api import Creates, Deletes, Replaces, routed
from apps.kinds.api import InProject as InProject
from apps.kinds.binding import binding_of


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "apps.accounts.authentication.TokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class LoginScheme(SessionScheme):  # type: ignore[no-untyped-call]
    target_class = "apps.accounts.authentication.LoginAuthentication"


class ProjectSerializer(serializers.ModelSerializer[Project]):
    class Meta:
        model = Project
        fields = read_only_fields = ["name", "idle_after", "created_at"]


@routed()
class ProjectViewSet(Creates[Project], Replaces[Project], Deletes[Project]):
    queryset = Project.objects.all()
    serializer_class = ProjectSerializer


class TokenSerializer(serializers.ModelSerializer[Token]):
    user = serializers.CharField(source="user.username")
    project = serializers.CharField(source="project.name")

    class Meta:
        model = Token
        fields = [
            "id",
            "name",
            "prefix",
            "user",
            "project",
            "scope",
            "created_at",
            "expires_at",
            "last_used_at",
        ]


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.CharField(source="secret", help_text="Shown only this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]


def visible_tokens(actor: Actor) -> QuerySet[Token]:
    return binding_of(Token).visible(actor)


@routed()
class TokenViewSet(Deletes[Token]):
    queryset = Token.objects.select_related("user", "project")
    serializer_class = TokenSerializer
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"

    @extend_schema(request=NewToken, responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """Its secret is in this answer only."""
        new = body(NewToken, request)
        project = self.actor.project(new.project)
        token: Any = Token(
            name=new.name, user=self.actor.user, project=project, scope=new.scope, expires_at=new.expires_at
        )
        token.secret = actions.issue_token(self.actor, token)
        return Response(IssuedTokenSerializer(token).data, 201)


class Identity(BaseModel):
    user: str
    operator: bool
    project: str = Field(description="Where a request goes that names no project.")
    token: int | None = Field(default=None, description="The id of the token that was sent.")


class WhoAmI(APIView):
    @extend_schema(responses=Identity)
    def get(self, request: Request) -> Response:
        """Say who you are, and which project your requests go to."""
        actor = Actor.of(request)
        identity = Identity(user=str(actor.user), operator=actor.is_operator, project=actor.project().name)
        identity.token = actor.token.pk if actor.token else None
        return Response(identity.model_dump())
