"""The routes of projects' members, and of the audit log."""

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import actions
from apps.accounts.models import AuditEntry, Membership, Role
from apps.common.filters import period_of
from apps.common.rest import body
from apps.kinds import writing
from apps.kinds.api import ActorViewSet, Deletes, ProjectFilter, routed
from cubespec.fields import Input, Line


class RoleChange(Input):
    role: Role = Role.MEMBER


class NewMember(RoleChange):
    user: Line
    project: Line | None = None


class MemberSerializer(serializers.ModelSerializer[Membership]):
    user = serializers.CharField(source="user.username")
    project = serializers.CharField(source="project.name")

    class Meta:
        model = Membership
        fields = ["id", "user", "project", "role", "from_groups"]


@routed(name="member")
class MemberViewSet(Deletes[Membership]):
    queryset = Membership.objects.select_related("user", "project")
    serializer_class = MemberSerializer
    filterset_class = ProjectFilter
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"

    @extend_schema(request=NewMember)
    def create(self, request: Request) -> Response:
        """It gives a user a role in a project."""
        new = body(NewMember, request)
        return self.answer(
            actions.add_member(self.actor, self.actor.project(new.project), new.user, new.role), 201
        )

    @extend_schema(request=RoleChange)
    def partial_update(self, request: Request, id: str) -> Response:
        key, change = self.get_object().pk, body(RoleChange, request).model_dump()
        return self.answer(writing.update(self.actor, Membership, key, change))


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    project = serializers.CharField(source="named_project", allow_null=True)
    details = serializers.DictField()

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "project", "action", "target", "details"]


class AuditFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project_name")
    action = django_filters.CharFilter(label="Such as `sandbox.delete`.")
    actor = django_filters.CharFilter(lookup_expr="startswith")
    since, until = period_of("at", "Recorded")


@routed(name="audit")
class AuditViewSet(ActorViewSet[AuditEntry]):
    notes = {"list": "The newest comes first. A project's admins see its entries, and operators see all."}
    queryset = AuditEntry.objects.all()
    serializer_class = AuditEntrySerializer
    filterset_class = AuditFilter
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"
