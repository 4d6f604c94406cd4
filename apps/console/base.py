"""The two kinds of view: a page, whose regions are live, and a form, which is a dialog or a page."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import InterfaceError, OperationalError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.cache import add_never_cache_headers
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views import View
from django_stubs_ext import StrOrPromise

from apps.accounts.actors import Actor, Row
from apps.accounts.models import Project, Role
from apps.common import callers
from apps.common.errors import Forbidden, Missing, Refusal, refusal_for
from apps.common.later import Later, Outcome
from apps.console.forms.base import Form, ProjectChoice
from apps.console.visible import visible
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.kinds.versions import VERSION_FIELD, Stale, read_version, version_of, with_version
from cubespec.streams import StreamError

Context = dict[str, Any]
T = TypeVar("T")
REFUSALS = (Refusal, StreamError, OperationalError, InterfaceError)


class ConsoleView(View):
    model: ClassVar[type[Model] | None] = None  # Of the row that the URL's arguments look up.
    role: ClassVar[Role | None] = None  # The least that the caller needs in that row's project.
    for_operators: ClassVar[bool] = False
    section: ClassVar[str] = ""  # The entry of the menu that it belongs to.
    template: ClassVar[str]

    @cached_property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    def visible(self, model: type[Row]) -> QuerySet[Row]:
        return visible(self.actor, model)

    def _find(self) -> Any:
        assert self.model
        return with_version(self.visible(self.model)).filter(**self.kwargs).first()

    @cached_property
    def row(self) -> Any:
        is_storable = "\0" not in "".join(map(str, self.kwargs.values()))
        if not (is_storable and (row := self._find())):
            raise Missing(gettext("It has been deleted, or it belongs to a project that you are not in."))
        return row

    @property
    def project(self) -> Project | None:
        return self.row if isinstance(self.row, Project) else binding_of(type(self.row)).project_of(self.row)

    @property
    def is_partial(self) -> bool:
        return "HX-Request" in self.request.headers

    @property
    def has_password(self) -> bool:
        return settings.PASSWORD_LOGIN and bool(self.actor.user and self.actor.user.has_usable_password())

    def admit(self) -> None:
        """The actions have the last word. This spares people a form that would be refused."""
        if self.for_operators:
            self.actor.require_operator()
        if self.model and self.kwargs and self.row and self.role:
            self.actor.require(self.project, self.role) if self.project else self.actor.require_operator()

    def context(self) -> Context:
        return {}

    def rendered(self, frame: str, template: str = "", **more: Any) -> str:
        common = {"frame": f"console/frames/{frame}.html", "view": self, "actor": self.actor}
        return render_to_string(template or self.template, common | self.context() | more, self.request)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            if self.is_partial:
                return HttpResponse(status=401, headers={"HX-Refresh": "true"})
            return redirect_to_login(request.get_full_path())

        def answer() -> HttpResponseBase:
            assert request.user.pk
            callers.charge("user", request.user.pk)
            self.admit()
            return View.dispatch(self, request, *args, **kwargs)

        return self._answered(answer)

    def after(self, work: Callable[[], Awaitable[T]], answer: Callable[[T], HttpResponse]) -> Later:
        """What a view returns when it must wait. `answer` gets the work's result."""
        return self._later(work, lambda outcome: answer(outcome()))

    def _later(self, work: Callable[[], Awaitable[Any]], answer: Callable[[Outcome], HttpResponse]) -> Later:
        def finish(request: HttpRequest, outcome: Outcome) -> HttpResponseBase:
            self.request = request
            return self._answered(lambda: answer(outcome))

        return Later(work, finish)

    def _answered(self, answer: Callable[[], HttpResponseBase]) -> HttpResponseBase:
        try:
            response = answer()
        except REFUSALS as error:
            refusal, is_dialog = refusal_for(error), self.request.headers.get("HX-Target") == "dialog"
            frame = "dialog" if is_dialog else "bare" if self.is_partial else "page"
            context = {"frame": f"console/frames/{frame}.html", "view": self, "actor": self.actor}
            response = render(
                self.request, "console/refused.html", context | {"refusal": refusal}, status=refusal.status
            )
        add_never_cache_headers(response)
        # The page shows no other error, such as a proxy's, in place of a form.
        response["CubeWeb-Page"] = "1"
        return response


class Page(ConsoleView):
    """What its template puts in `{% live %}` is drawn again when something of these kinds changes."""

    kinds: ClassVar[Collection[str]] = ()

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        return HttpResponse(self.rendered("bare" if self.is_partial else "page"))

    def regions(self) -> dict[str, str]:
        self.admit()
        regions: dict[str, str] = {}
        self.rendered("bare", regions=regions)
        return regions


class FormView(ConsoleView, ABC):
    """`title` and `done` may name the row as `%(name)s`. `perform` may answer by itself."""

    template = "console/form.html"
    form_class: ClassVar[type[Form]] = Form
    title: StrOrPromise = ""
    intro: ClassVar[StrOrPromise] = ""
    button: ClassVar[StrOrPromise] = _("Save")
    done: ClassVar[StrOrPromise] = _("Saved.")
    is_destructive: ClassVar[bool] = False
    # Whether `perform` takes the scheduler's locks, which must not be taken while a row is locked.
    locks_by_itself: ClassVar[bool] = False
    opened_version: int | None = None

    @property
    def edited(self) -> Model | None:
        """The object whose version the form carries."""
        return self.row if self.model and self.kwargs else None

    def expected_version(self, form: Form) -> int | None:
        return self.opened_version

    def initial(self) -> Context:
        return {}

    def admit(self) -> None:
        super().admit()
        if self.creates_in_a_project and not self.actor.writable:
            raise Forbidden(gettext("This needs the role member in a project."))

    @property
    def creates_in_a_project(self) -> bool:
        return not self.kwargs and isinstance(self.form_class.base_fields.get("project"), ProjectChoice)

    @abstractmethod
    def perform(self, form: Any) -> HttpResponse | None: ...

    def worded(self, text: StrOrPromise) -> str:
        return str(text) % {"name": getattr(self.row, "name", self.row) if self.kwargs else ""}

    def make_form(self, data: Any = None) -> Form:
        return self.form_class(data, initial=self.initial(), actor=self.actor)

    def show(self, form: Form | None, template: str = "", **more: Any) -> HttpResponse:
        texts = {"title": self.worded(self.title), "intro": self.worded(self.intro), "button": self.button}
        html = self.rendered("dialog" if self.is_partial else "page", template, form=form, **texts | more)
        return HttpResponse(html, status=form.status if form and form.errors else 200)

    def finish(self, url: str = "", message: str = "") -> HttpResponse:
        """With no `url`, the page under the dialog stays, and is brought up to date by its socket."""
        message = message or self.worded(self.done)
        if self.is_partial and not url:
            return HttpResponse(status=204, headers={"HX-Trigger": json.dumps({"done": message})})
        messages.success(self.request, message)
        return (
            HttpResponse(headers={"HX-Redirect": url})
            if self.is_partial
            else redirect(url or self.section or "console")
        )

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        self.opened_version = version_of(self.edited) if self.kwargs else None
        return self.show(self.make_form())

    @contextlib.contextmanager
    def _if_unchanged(self, form: Form) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            held.enter_context(writing.unchanged_since(self.actor, self.edited, self.expected_version(form)))
            if self.locks_by_itself:
                held.close()
            yield

    def finish_after(
        self,
        form: Form,
        work: Callable[[], Awaitable[T]],
        answer: Callable[[T], HttpResponse] | None = None,
    ) -> Later:
        """For a `perform` that must wait. The work begins once its transaction has ended."""

        def finish(outcome: Outcome) -> HttpResponse:
            try:
                result = outcome()
            except REFUSALS as error:
                form.blame(refusal_for(error))
                return self.show(form)
            return answer(result) if answer else self.finish()

        return self._later(work, finish)

    def post(self, request: HttpRequest, **_: Any) -> HttpResponse:
        form = self.make_form(request.POST)
        try:
            self.opened_version = read_version(request.POST.get(VERSION_FIELD), VERSION_FIELD)
            if form.is_valid():
                with self._if_unchanged(form):
                    return self.perform(form) or self.finish()
        except Stale as stale:
            self.opened_version = stale.version  # Having seen what changed, they may send it again.
            form.show_changes(stale)
        except REFUSALS as error:
            form.blame(refusal_for(error))
        return self.show(form)


class Deletion(FormView):
    button = _("Delete")
    done = _("Deleted %(name)s.")
    is_destructive = True
    leads_to: ClassVar[str] = ""  # The route to go to, if the page under the dialog is the object's own.

    def perform(self, form: Form) -> HttpResponse | None:
        writing.delete(self.actor, self.row)
        return self.finish(reverse(self.leads_to)) if self.leads_to else None


class Editor(FormView):
    """Adds or changes an object, with the fields of its request. Its name and project are fixed."""

    new_title: ClassVar[StrOrPromise]

    @classmethod
    def urls(cls, prefix: str, name: str, deletion: type[Deletion], key: str = "int") -> list[URLPattern]:
        return [
            path(f"{prefix}/new/", cls.as_view(title=cls.new_title), name=f"{name}-new"),
            path(f"{prefix}/<{key}:pk>/edit/", cls.as_view(), name=f"{name}-edit"),
            path(f"{prefix}/<{key}:pk>/delete/", deletion.as_view(), name=f"{name}-delete"),
        ]

    def initial(self) -> Context:
        if not self.kwargs:
            return self.request.GET.dict()
        return self.form_class.showing(binding_of(type(self.row)).settings(self.row))

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        for name in ("name", "project") if self.kwargs else ():
            form.fields.pop(name, None)
        return form

    def perform(self, form: Form) -> None:
        assert self.model
        binding, known = binding_of(self.model), self.edited
        assert binding.kind
        request = form.as_request(binding.kind.request_model, **{"name": self.row.name} if known else {})
        values = binding.requested(self.actor, request, known)
        if known:
            writing.update(self.actor, self.model, known.pk, values)
        else:
            writing.create(self.actor, self.model, values)
