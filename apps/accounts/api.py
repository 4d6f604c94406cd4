from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from django.db.models import Model, Q, QuerySet
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import extend_schema
from pydantic import AwareDatetime, BaseModel, Field
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import actions
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role, Scope, Token
from apps.common.errors import Missing, parse
from apps.common.rest import body, query
from apps.common.schema import Schema, parameters
from cubespec.requests import Input, Line, NewProject

Row = TypeVar("Row", bound=Model)
Wish = TypeVar("Wish", bound=BaseModel)


class InProject(BaseModel):
    project: Line | None = Field(
        default=None, description="Where to look a name up. By default, the token's."
    )


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "apps.accounts.authentication.TokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class ActorSchema(Schema):
    def get_override_parameters(self) -> list[Any]:
        by_name = "{name}" in self.path and getattr(self.view, "project_path", None) == "project"
        return parameters(InProject) if by_name else []


class ActorViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Row]):
    """Lists and finds only what the caller may see. Whether they may change it is for actions to say."""

    lookup_field = "name"
    lookup_value_regex = r"[^/\x00]+"
    project_path: str | None = None  # From a row to its project; None for what the whole cluster shares.
    seen_by = Role.VIEWER
    schema = ActorSchema()

    @property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    def get_queryset(self) -> QuerySet[Row]:
        rows = super().get_queryset()
        return rows if self.project_path is None else self.actor.narrow(rows, self.project_path, self.seen_by)

    def get_object(self) -> Row:
        rows, key = self.get_queryset(), self.kwargs[self.lookup_field]
        if self.project_path == "project" and self.lookup_field == "name":
            rows = rows.filter(project=self.actor.project(query(InProject, self.request).project))
        if (row := rows.filter(**{self.lookup_field: key}).first()) is None:
            raise Missing(f"There is no {rows.model._meta.verbose_name} {key[:253]!r}.")
        return row

    def sent(self, model: type[Wish]) -> Wish:
        """The body of a PUT. The path has the say on its name."""
        data = self.request.data
        return parse(model, {**data, "name": self.kwargs["name"]} if isinstance(data, dict) else data)

    def replaced(self, model: type[BaseModel]) -> Row:
        """The row, not yet saved, with the fields of the request's body."""
        row = self.get_object()
        for name, value in self.sent(model).model_dump(mode="json", exclude={"project"}).items():
            setattr(row, name, value)
        return row

    def page_of(self, rows: QuerySet[Any], serializer: type[serializers.Serializer[Any]]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)

    def answer(self, row: Row, status: int = 200) -> Response:
        return Response(self.get_serializer(row).data, status)


class ProjectSerializer(serializers.ModelSerializer[Project]):
    class Meta:
        model = Project
        fields = read_only_fields = ["name", "created_at"]


class ProjectViewSet(ActorViewSet[Project]):
    queryset = Project.objects.all()
    serializer_class = ProjectSerializer
    project_path = "pk"

    @extend_schema(request=NewProject)
    def create(self, request: Request) -> Response:
        project = Project(name=body(NewProject, request).name)
        actions.save_project(self.actor, project)
        return self.answer(project, 201)

    def destroy(self, request: Request, name: str) -> Response:
        actions.delete_project(self.actor, self.get_object())
        return Response(status=204)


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
    """One's own, and all of a project's for its admins."""
    tokens = actor.narrow(Token.objects.select_related("user", "project"))
    if actor.is_operator:
        return tokens
    return tokens.filter(Q(user=actor.user) | Q(project__in=actor.projects(Role.ADMIN)))


class TokenViewSet(ActorViewSet[Token]):
    queryset = Token.objects.none()
    serializer_class = TokenSerializer
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Token]:
        return visible_tokens(self.actor)

    @extend_schema(request=NewToken, responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        new = body(NewToken, request)
        project = self.actor.project(new.project)
        token: Any = Token(
            name=new.name, user=self.actor.user, project=project, scope=new.scope, expires_at=new.expires_at
        )
        token.secret = actions.issue_token(self.actor, token)
        return Response(IssuedTokenSerializer(token).data, 201)

    def destroy(self, request: Request, id: str) -> Response:
        actions.revoke_token(self.actor, self.get_object())
        return Response(status=204)


class Identity(BaseModel):
    user: str
    operator: bool
    project: str = Field(description="Where a request goes that names no project.")


class WhoAmI(APIView):
    @extend_schema(responses=Identity)
    def get(self, request: Request) -> Response:
        actor = Actor.of(request)
        identity = Identity(user=str(actor.user), operator=actor.is_operator, project=actor.project().name)
        return Response(identity.model_dump())
