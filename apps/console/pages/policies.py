"""Profiles, priority classes and disruption budgets."""

from typing import Any

from django.urls import path
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console import bars, display_names
from apps.console.base import Context, Deletion, Editor
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Choice, Counts, Number, Quantity, Selector, Share, Switch, Text, Words
from apps.console.listing import ListPage
from apps.sandboxes.models import PriorityClass
from apps.scheduling import engine
from apps.scheduling.budgets import standings
from apps.scheduling.engine.scores import SCORES
from apps.scheduling.models import DisruptionBudget, Profile
from cubespec.resources import MEMORY

DEFAULT_WEIGHTS = {name: weight for name, (_score, weight) in SCORES.items()}


class Profiles(ListPage):
    template, section, kinds = "console/profiles.html", "profiles", ("profile",)

    def context(self) -> Context:
        page = self.sliced(self.visible(Profile))
        built = engine.load_profiles({it.name: it.spec for it in page})
        return {"page": page, "profiles": [self._described(it, built[it.name]) for it in page]}

    def _described(self, row: Profile, profile: engine.Profile) -> dict[str, Any]:
        order = list(dict.fromkeys([*SCORES, *profile.scores]))
        weights = [
            (name, weight, bars.colour(order.index(name)))
            for name, (_score, weight) in profile.scores.items()
        ]
        segments = [bars.Segment("", weight, look, f"{name}: {weight}") for name, weight, look in weights]
        bar = bars.stacked(segments, sum(it.value for it in segments))
        return {
            "row": row,
            "built": profile,
            "weights": weights,
            "bar": bar,
            "is_built_in": row.name in engine.BUILT_IN_PROFILES,
        }


class ProfileForm(Form):
    name = Text(_("Name"), required=True)
    spec__description = Text(_("Description"))
    spec__strategy = Choice(_("Prefers"), choices=display_names.choices("LeastAllocated", "MostAllocated"))
    spec__resources = Counts(_("Weights of resources"), initial="cpu=1\nmemory=1")
    spec__scores__others = Counts(_("Weights of installed scores"), example="MyScore=2")
    spec__filters = Words(_("Installed filters"))
    spec__maxMovedBytes = Quantity(
        MEMORY,
        _("Make room by moving"),
        _("The most memory that it moves for one sandbox. Blank to move none."),
        example="8Gi",
    )

    sections = {
        "": " ".join(
            [
                "name spec__description spec__strategy spec__maxMovedBytes",
                *map("spec__scores__{}".format, SCORES),
            ]
        ),
        _("Resources and plugins"): "spec__resources spec__scores__others spec__filters",
    }

    def nested(self, values: Any) -> dict[str, Any]:
        """A weight that is the default's is left out, and so follows it."""
        data = super().nested(values)
        scores = data.setdefault("spec", {}).get("scores", {})
        data["spec"]["scores"] = {name: it for name, it in scores.items() if it != DEFAULT_WEIGHTS.get(name)}
        return data


for _name, _weight in DEFAULT_WEIGHTS.items():
    ProfileForm.declared_fields[f"spec__scores__{_name}"] = Number(
        _name, display_names.SCORES[_name], initial=_weight
    )


class EditProfile(Editor):
    model, form_class, section, for_operators = Profile, ProfileForm, "profiles", True
    title, new_title = _("Profile %(name)s"), _("New profile")
    intro = _("Each score gives a node up to 100 points, times its weight. A weight of 0 turns it off.")


class DeleteProfile(Deletion):
    model, section, for_operators = Profile, "profiles", True
    title, intro = (
        _("Delete the profile %(name)s?"),
        _("Sandboxes that name it will wait for an outside scheduler."),
    )


class PriorityClasses(ListPage):
    template, section, kinds = "console/priority_classes.html", "priority-classes", ("priorityclass",)

    def context(self) -> Context:
        return {"page": self.sliced(self.visible(PriorityClass).order_by("-value", "name"))}


class PriorityClassForm(Form):
    name = Text(_("Name"), required=True)
    value = Number(_("Priority"), _("The higher goes first, and may preempt the lower."), required=True)
    description = Text(_("Description"))
    preemption_policy = Choice(
        _("Preemption"),
        choices=[("PreemptLowerPriority", _("Preempts lower priorities")), ("Never", _("Never preempts"))],
    )
    global_default = Switch(_("The default, for sandboxes that name no class"))
    terminate_if_pause_fails = Switch(_("End a victim that cannot be paused"))


class EditPriorityClass(Editor):
    model, form_class, section, for_operators = PriorityClass, PriorityClassForm, "priority-classes", True
    title, new_title = _("Priority class %(name)s"), _("New priority class")


class DeletePriorityClass(Deletion):
    model, section, for_operators = PriorityClass, "priority-classes", True
    title, intro = _("Delete the priority class %(name)s?"), _("Sandboxes that exist keep their priority.")


class Budgets(ListPage):
    template, section, kinds = "console/budgets.html", "budgets", ("disruptionbudget", "sandbox")

    def context(self) -> Context:
        page = self.sliced(self.in_project(self.visible(DisruptionBudget)))
        found = standings(page)
        return super().context() | {"page": page, "budgets": [(it, found[it.pk]) for it in page]}


class BudgetForm(Form):
    name = Text(_("Name"), required=True)
    project = project_field()
    selector = Selector(
        _("Sandboxes with"),
        _(
            "Blank for all of the project. Drains keep to such a budget, but preemption ignores it, "
            "as in Kubernetes."
        ),
        example="app=web",
    )
    min_available = Share(_("At least available"), _("A count, or a share with a percent sign."))
    max_unavailable = Share(_("Or at most unavailable"))

    def nested(self, values: Any) -> dict[str, Any]:
        return {"selector": {}} | super().nested(values)


class EditBudget(Editor):
    model, form_class, section, role = DisruptionBudget, BudgetForm, "budgets", Role.MEMBER
    title, new_title = _("Disruption budget %(name)s"), _("New disruption budget")


class DeleteBudget(Deletion):
    model, section, role = DisruptionBudget, "budgets", Role.MEMBER
    title, intro = (
        _("Delete the disruption budget %(name)s?"),
        _("Drains and preemption no longer spare its sandboxes."),
    )


urls = [
    path("profiles/", Profiles.as_view(), name="profiles"),
    *EditProfile.urls("profiles", "profile", DeleteProfile),
    path("priority-classes/", PriorityClasses.as_view(), name="priority-classes"),
    *EditPriorityClass.urls("priority-classes", "priority-class", DeletePriorityClass),
    path("budgets/", Budgets.as_view(), name="budgets"),
    *EditBudget.urls("budgets", "budget", DeleteBudget),
]
