"""Django admin, writing through the same actions as every other surface."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from apps.accounts.actors import Actor
from apps.common.errors import Refusal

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

    def _showing_refusals(
        self, view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        try:
            return view(request, *args, **kwargs)
        except Refusal as refusal:
            self.message_user(request, refusal.message, messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._showing_refusals(super().changeform_view, request, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._showing_refusals(super().changelist_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._showing_refusals(super().delete_view, request, *args, **kwargs)
