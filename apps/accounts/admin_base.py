"""Django admin, writing through the same actions as every other surface."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin import helpers
from django.contrib.admin.utils import unquote
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render

from apps.accounts.actors import Actor
from apps.common.errors import Refusal
from apps.kinds import writing
from apps.kinds.binding import is_bound
from apps.kinds.versions import VERSION_FIELD, Stale, read_version, version_of, with_version

SHOWN_ROWS = 100

Action = Callable[[Actor, Any], object]


class ActionAdmin(admin.ModelAdmin[Any]):
    """Read-only, but for the writes that name an action. It shows every project, so it is for operators."""

    save_with: ClassVar[Action | None] = None
    delete_with: ClassVar[Action | None] = None
    fixed_fields: ClassVar[list[str]] = []  # Set when a row is added, and never changed.

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active and request.user.is_superuser

    def has_add_permission(self, request: HttpRequest) -> bool:
        return type(self).save_with is not None and self.has_view_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return type(self).save_with is not None and self.has_view_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return type(self).delete_with is not None and self.has_view_permission(request)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [*self.readonly_fields, *(self.fixed_fields if obj else [])]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        action = type(self).save_with
        assert action
        action(Actor.of(request), obj)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """The action decides what goes with a row, and refuses if it is in use."""
        return [str(row) for row in objs], {self.opts.verbose_name_plural: len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, [obj])

    def delete_queryset(self, request: HttpRequest, queryset: Iterable[Any]) -> None:
        action = type(self).delete_with
        assert action
        for row in queryset:
            action(Actor.of(request), row)

    def edited(self, obj: Any) -> Model | None:
        """The object whose version the form of this row carries."""
        return obj if is_bound(type(obj)) else None

    def get_queryset(self, request: HttpRequest) -> Any:
        return with_version(super().get_queryset(request))

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **options: Any) -> Any:
        refusal: Refusal | None = getattr(request, "refusal", None)
        edited = self.edited(obj) if obj and self.has_change_permission(request) else None

        class Form(self.form):  # type: ignore[misc, name-defined]
            def clean(self) -> Any:
                if refusal:
                    _blame(self, refusal)
                return super().clean()

        if edited:
            Form.declared_fields[VERSION_FIELD] = forms.CharField(
                required=False, initial=version_of(edited), widget=forms.HiddenInput
            )
        return super().get_form(request, obj, change, form=Form, **options)

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **options: Any
    ) -> Any:
        """A form that is refused is shown again, with what was typed."""
        is_sent = request.method == "POST" and object_id and self.has_change_permission(request)
        obj = self.get_object(request, unquote(str(object_id))) if is_sent else None
        try:
            version = read_version(request.POST.get(VERSION_FIELD), VERSION_FIELD)
            with writing.unchanged_since(Actor.of(request), obj and self.edited(obj), version):
                return super().changeform_view(request, object_id, *args, **options)
        except Refusal as refusal:
            vars(request)["refusal"] = refusal
            if isinstance(refusal, Stale):
                typed: Any = request.POST.copy()
                typed[VERSION_FIELD], request.POST = str(refusal.version), typed
            response = super().changeform_view(request, object_id, *args, **options)
            response.status_code = refusal.status if isinstance(refusal, Stale) else response.status_code
            return response

    def _all_or_nothing(
        self, view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **options: Any
    ) -> HttpResponse:
        if request.method != "POST":
            return view(request, *args, **options)
        try:
            with transaction.atomic():
                return view(request, *args, **options)
        except Refusal as refusal:
            self.message_user(request, f"Nothing was changed. {refusal.message}", messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())

    def response_action(self, request: HttpRequest, queryset: Any, *args: Any, **options: Any) -> Any:
        """Django's deletion asks first and reports afterwards. Our own actions do the same."""
        name = request.POST.get("action", "")
        chosen = request.POST.getlist(helpers.ACTION_CHECKBOX_NAME)
        if name == "delete_selected" or name not in (self.actions or ()) or not chosen:
            return super().response_action(request, queryset, *args, **options)
        label = dict(self.get_action_choices(request))[name]
        if "confirmed" in request.POST:
            response = super().response_action(request, queryset, *args, **options)
            self.message_user(request, f"Done: {label}.", messages.SUCCESS)
            return response
        rows = queryset if request.POST.get("select_across") == "1" else queryset.filter(pk__in=chosen)
        sent = [(key, it) for key, values in request.POST.lists() for it in values]
        context = {"title": f"{label}?", "rows": rows[:SHOWN_ROWS], "count": rows.count(), "sent": sent}
        return render(request, "admin/confirm_action.html", self.admin_site.each_context(request) | context)

    def changelist_view(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        return self._all_or_nothing(super().changelist_view, request, *args, **options)

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        response: Any = super().render_delete_form(request, context)
        if edited := self.edited(context["object"]):
            response.template_name = "admin/versioned_delete.html"
            response.context_data |= {"version_field": VERSION_FIELD, "version": version_of(edited)}
        return response

    def _delete_unless_changed(self, request: HttpRequest, object_id: str, **options: Any) -> HttpResponse:
        version = read_version(request.POST.get(VERSION_FIELD), VERSION_FIELD)
        obj = self.get_object(request, unquote(object_id)) if self.has_delete_permission(request) else None
        with writing.unchanged_since(Actor.of(request), obj and self.edited(obj), version):
            return super().delete_view(request, object_id, **options)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        return self._all_or_nothing(
            self._delete_unless_changed, request, object_id, extra_context=extra_context
        )


class KindAdmin(ActionAdmin):
    """For a kind whose rows the write path takes as they are."""

    save_with: ClassVar[Action | None] = writing.save
    delete_with: ClassVar[Action | None] = writing.delete

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        fixed = [it.name for it in self.opts.fields if obj and it.name in ("name", "project")]
        return [*super().get_readonly_fields(request, obj), *fixed]


def _blame(form: forms.ModelForm[Any], refusal: Refusal) -> None:
    """Put each problem by the field that it is about."""
    if isinstance(refusal, Stale):
        form.add_error(None, f"{refusal.message} Nothing is saved. Save again to go ahead.")
        return
    for path, problem in (refusal.fields or {"": refusal.message}).items():
        name, _, rest = path.partition(".")
        is_shown = name in form.fields
        place = rest if is_shown else path
        form.add_error(name if is_shown else None, f"{place}: {problem}" if place else problem)
