"""Projects, with their members, quotas and registry logins."""

from collections import Counter
from functools import cached_property
from typing import Any

from django import forms
from django.db.models import Count
from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext_lazy as _

from apps.accounts import actions
from apps.accounts.models import Membership, Project, Role
from apps.console.base import Context, Deletion, FormView, Page
from apps.console.display_names import choices
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Duration, Number, Password, Quantity, Switch, Text
from apps.console.listing import ListPage
from apps.kinds import writing
from apps.sandboxes.actions import quotas, templates
from apps.sandboxes.models import PriorityClass, Quota, RegistryLogin
from cubespec.quotas import BOUNDS, NewQuota
from cubespec.requests import NewProject
from cubespec.resources import CPU, DISK, MEMORY
from cubespec.templates import NewRegistryLogin

KINDS = ("quota", "sandbox", "volume", "registrylogin")


class QuotaForm(Form):
    cpu = Quantity(CPU, _("CPU requests"), example="8")
    memory = Quantity(MEMORY, _("Memory requests"), example="16Gi")
    cpu_limits = Quantity(CPU, _("CPU limits"))
    memory_limits = Quantity(MEMORY, _("Memory limits"))
    disk = Quantity(DISK, _("Disk"), _("Sandboxes' limits, volumes and snapshots."))
    sandboxes = Number(_("Sandboxes"), _("Paused ones count too."))
    every_class = Switch(_("It may use every priority class"))
    priority_classes = forms.MultipleChoiceField(
        label=_("Or only these, beside the default"), required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        names = {
            *PriorityClass.objects.values_list("name", flat=True),
            *self.initial.get("priority_classes", ()),
        }
        self.fields["priority_classes"].choices = choices(*sorted(names))  # type: ignore[attr-defined]

    def nested(self, values: Any) -> dict[str, Any]:
        """If the switch and a class are both ticked, the one that was ticked just now holds."""
        data = super().nested(values)
        is_narrowed = data["priority_classes"] and self.initial.get("every_class")
        return data | {"priority_classes": None} if data.pop("every_class") and not is_narrowed else data


def _standing(quota: Quota | None, used: Counter[str]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "label": QuotaForm.base_fields[name].label,
            "resource": resource,
            "used": used[name],
            "bound": getattr(quota, name, None),
        }
        for name, resource in BOUNDS.items()
    ]


class Projects(ListPage):
    template, section, kinds = "console/projects.html", "projects", KINDS
    size = 25

    def context(self) -> Context:
        page = self.sliced(
            self.visible(Project).filter(name__icontains=self.asked("q")).select_related("quota")
        )
        usage = quotas.usage_of(it.pk for it in page)
        members = dict(
            Membership.objects.filter(project__in=page.rows)
            .order_by()
            .values_list("project")
            .annotate(Count("pk"))
        )
        rows = [
            (it, members.get(it.pk, 0), _standing(getattr(it, "quota", None), usage[it.pk])) for it in page
        ]
        return super().context() | {"page": page, "rows": rows}


class ProjectPage(Page):
    model, template, section, kinds = Project, "console/project.html", "projects", KINDS

    def context(self) -> Context:
        project: Project = self.row
        quota = Quota.objects.filter(project=project).first()
        return {
            "project": project,
            "quota": quota,
            "standing": _standing(quota, quotas.usage_of([project.pk])[project.pk]),
            "members": project.memberships.select_related("user").order_by("user__username"),
            "logins": project.registry_logins.all(),
            "is_admin": self.actor.projects(Role.ADMIN).filter(pk=project.pk).exists(),
            "may_change": project.pk in self.actor.writable,
        }


class NameForm(Form):
    name = Text(_("Name"), _("Manifests call it a namespace."), required=True)


class CreateProject(FormView):
    form_class, section, for_operators = NameForm, "projects", True
    title, button, done = (
        _("New project"),
        _("Create"),
        _("The project is made. Give it members and a quota."),
    )

    def perform(self, form: Form) -> HttpResponse:
        project = writing.create(self.actor, Project, form.cleaned_data)
        return self.finish(reverse("project", args=[project.name]))


class ProjectAction(FormView):
    model, section = Project, "projects"


class DeleteProject(ProjectAction, Deletion):
    for_operators = True
    title, intro = (
        _("Delete the project %(name)s?"),
        _("Its tokens, memberships, budgets and registry logins go with it."),
    )
    leads_to = "projects"


class SetQuota(ProjectAction):
    form_class, for_operators = QuotaForm, True
    title, intro = (
        _("Quota of %(name)s"),
        _("Blank is no bound. What the project has beyond a lowered bound stays."),
    )

    @cached_property
    def edited(self) -> Quota | None:
        return quotas.quota_of(self.row)

    def initial(self) -> Context:
        request = quotas.as_request(self.edited).model_dump(mode="json")
        return QuotaForm.showing(request | {"every_class": request["priority_classes"] is None})

    def perform(self, form: Form) -> None:
        quotas.set_quota(self.actor, self.row, form.as_request(NewQuota))


class DefaultsForm(Form):
    idle_after = Duration(
        _("Idle after"), _("Unused for so long, a sandbox may sleep. Blank for never."), example="5m"
    )


class SetDefaults(ProjectAction):
    form_class, for_operators = DefaultsForm, True
    title, intro = _("Defaults of %(name)s"), _("They are for its new sandboxes.")

    @cached_property
    def edited(self) -> Project:
        project: Project = self.row
        return project

    def initial(self) -> Context:
        return DefaultsForm.showing({"idle_after": self.row.idle_after})

    def perform(self, form: Form) -> None:
        request = form.as_request(NewProject, name=self.row.name)
        writing.update(self.actor, Project, self.row.pk, {"idle_after": request.idle_after})


class RoleForm(Form):
    role = Choice(
        _("Role"),
        _("A viewer reads. A member also works with sandboxes. An admin also manages members and tokens."),
        choices=choices(*Role.values),
        initial=Role.MEMBER,
        required=True,
    )


class MemberForm(RoleForm):
    user = Text(_("Username"), required=True)
    field_order = ["user"]


class AddMember(ProjectAction):
    form_class, role, title, button = MemberForm, Role.ADMIN, _("Add a member to %(name)s"), _("Add")

    def perform(self, form: Form) -> None:
        actions.add_member(self.actor, self.row, form.cleaned_data["user"], form.cleaned_data["role"])


class MemberAction(FormView):
    model, section, role = Membership, "projects", Role.ADMIN

    def worded(self, text: Any) -> str:
        return str(text) % {"name": self.row.user.username, "project": self.row.project.name}


class ChangeRole(MemberAction):
    form_class, title = RoleForm, _("Role of %(name)s in %(project)s")

    def initial(self) -> Context:
        return {"role": self.row.role}

    def perform(self, form: Form) -> None:
        writing.update(self.actor, Membership, self.row.pk, form.cleaned_data)


class RemoveMember(MemberAction, Deletion):
    title, intro = (
        _("Remove %(name)s from %(project)s?"),
        _("Their tokens for it are revoked, and their links end. Their sandboxes stay."),
    )
    button, done = _("Remove"), _("Removed %(name)s.")


class LoginForm(Form):
    registry = Text(_("Registry"), example="registry.example.org", required=True)
    username = Text(_("Username"), required=True)
    password = Password(_("Password"), required=True)


class AddLogin(ProjectAction):
    form_class, role, title = LoginForm, Role.MEMBER, _("Registry login for %(name)s")

    def perform(self, form: Form) -> None:
        templates.save_registry_login(self.actor, form.as_request(NewRegistryLogin, project=self.row.name))


class DeleteLogin(Deletion):
    model, section, role = RegistryLogin, "projects", Role.MEMBER
    title, intro = _("Delete the login for %(name)s?"), _("Its private images can no longer be pulled.")


urls = [
    path("projects/", Projects.as_view(), name="projects"),
    path("new-project/", CreateProject.as_view(), name="project-new"),  # A project may be named `new`.
    path("projects/<str:name>/", ProjectPage.as_view(), name="project"),
    path("projects/<str:name>/delete/", DeleteProject.as_view(), name="project-delete"),
    path("projects/<str:name>/quota/", SetQuota.as_view(), name="project-quota"),
    path("projects/<str:name>/defaults/", SetDefaults.as_view(), name="project-defaults"),
    path("projects/<str:name>/members/new/", AddMember.as_view(), name="member-new"),
    path("projects/<str:name>/logins/new/", AddLogin.as_view(), name="login-new"),
    path("members/<int:pk>/edit/", ChangeRole.as_view(), name="member-edit"),
    path("members/<int:pk>/delete/", RemoveMember.as_view(), name="member-delete"),
    path("logins/<int:pk>/delete/", DeleteLogin.as_view(), name="login-delete"),
]
