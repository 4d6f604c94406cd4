"""The parts of a sandbox's page that ask its guest. They load by themselves, since a guest may hang."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.database import in_database, in_store
from apps.common.errors import Invalid, parse
from apps.console.base import ConsoleView, Deletion, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Text
from apps.console.listing import Slice
from apps.sandboxes.actions.requests import enter_sandbox, open_outputs
from apps.sandboxes.api import stored
from apps.sandboxes.api.inside import PathQuery
from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.availability import is_gone, load, when_awake
from apps.sandboxes.for_guests.guest import FileEntry, RunningCommand
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import FINISHED
from apps.sandboxes.stored_results import Outputs
from cubespec.streams import Event, StreamError

ENTRIES_ON_A_PAGE = 200
LAST_MOMENT = 2**35
LOOKS_AFTER_A_SIGNAL = (0.1, 0.4, 1.5)  # In seconds.
LARGEST_EDITED = 256 << 10


def _legible(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()


class Inside(ConsoleView):
    model, section, role = Sandbox, "sandboxes", Role.MEMBER

    @property
    def path(self) -> str:
        return parse(PathQuery, {"path": self.request.GET.get("path") or "."}).path

    def call(self, verb: str, operation: str, **arguments: Any) -> Callable[[], Awaitable[Event]]:
        enter_sandbox(self.actor, self.row, verb, **arguments)
        return partial(when_awake, self.row, guest.call, operation, **arguments)


class Folder(Inside):
    template = "console/sandbox/folder.html"

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        if self.row.state in FINISHED:
            return self._outputs()
        stat, sandbox, folder = self.call("list_directory", "stat", path=self.path), self.row, self.path

        async def read() -> tuple[str, list[FileEntry]]:
            here = _legible(guest.checked(FileEntry, await stat()).path)
            return here, await when_awake(sandbox, guest.collect, "list_directory", FileEntry, path=folder)

        return self.after(read, lambda found: self._listing(*found))

    def _outputs(self) -> HttpResponse:
        open_outputs(self.actor, self.row, "list_directory", path=self.path)
        outputs = Outputs.of(self.row)
        here = posixpath.normpath(posixpath.join(outputs.top, self.path))
        return self.after(
            partial(in_store, stored.listing, outputs, here),
            lambda found: self._listing(here, [FileEntry(**it) for it in found]),
        )

    def _listing(self, here: str, entries: list[FileEntry]) -> HttpResponse:
        rows: Any = sorted(map(self._row, entries), key=lambda it: (not it["is_folder"], it["name"]))
        names = [name for name in here.split("/") if name]
        crumbs = [("/", "/"), *((name, "/" + "/".join(names[:depth])) for depth, name in enumerate(names, 1))]
        page = Slice(rows, self.request.GET.get("page", ""), ENTRIES_ON_A_PAGE)
        return HttpResponse(self.rendered("bare", sandbox=self.row, here=here, crumbs=crumbs, page=page))

    def _row(self, entry: FileEntry) -> dict[str, Any]:
        kind = entry.target["type"] if entry.target else entry.type
        return {
            "name": _legible(entry.name),
            "path": entry.path if _legible(entry.path) == entry.path else "",
            "is_folder": kind == "directory",
            "is_file": kind == "file",
            "is_small": entry.size <= LARGEST_EDITED,
            "link_to": _legible(entry.link_to or ""),
            "size": min(max(entry.size, 0), 2**63),
            "mode": entry.mode,
            "owner": _legible(entry.owner),
            "modified": datetime.fromtimestamp(min(max(entry.modified, 0), LAST_MOMENT), UTC),
        }


class FolderForm(Form):
    name = Text(_("Name"), required=True)


class MakeFolder(Inside, FormView):
    form_class, title, button, done = FolderForm, _("New folder"), _("Create"), _("The folder is made.")

    def perform(self, form: Form) -> HttpResponse:
        folder = posixpath.join(self.path, form.cleaned_data["name"])
        make = self.call("make_directory", "make_directory", path=folder)
        taken = Invalid({"name": gettext("That folder already exists.")})

        async def make_new() -> None:
            if (await make()).get("existed"):
                raise taken

        return self.finish_after(form, make_new)


class RemoveFile(Inside, Deletion):
    title, intro = _("Delete %(name)s?"), _("A folder goes with all that is in it.")

    def worded(self, text: Any) -> str:
        return str(text) % {"name": self.path}

    def perform(self, form: Form) -> HttpResponse:
        return self.finish_after(form, self.call("remove_file", "remove", path=self.path))


class Processes(Inside):
    template = "console/sandbox/processes.html"

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        enter_sandbox(self.actor, self.row, "list_processes")
        return self.after(
            partial(when_awake, self.row, guest.collect, "list_processes", RunningCommand),
            lambda found: HttpResponse(
                self.rendered("bare", sandbox=self.row, running=found[:ENTRIES_ON_A_PAGE])
            ),
        )


class SignalForm(Form):
    signal = Choice(
        _("Signal"), choices=[(15, "SIGTERM"), (2, "SIGINT"), (1, "SIGHUP"), (9, "SIGKILL")], required=True
    )


class Signal(Inside, FormView):
    form_class, title, button = SignalForm, _("Signal process %(name)s?"), _("Send")
    intro, is_destructive = _("Its children get the signal too."), True

    def setup(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        self.pid = kwargs.pop("pid")
        super().setup(request, *args, **kwargs)

    def worded(self, text: Any) -> str:
        return str(text) % {"name": self.pid}

    def perform(self, form: Form) -> HttpResponse:
        number = int(form.cleaned_data["signal"])
        send = self.call("signal", "signal", pid=self.pid, signal=number)

        async def has_ended() -> bool:
            await send()
            for seconds in LOOKS_AFTER_A_SIGNAL:
                await asyncio.sleep(seconds)
                try:
                    running = await guest.collect(self.row, "list_processes", RunningCommand)
                except StreamError:
                    break  # It may have been the main command, whose end is the sandbox's.
                if self.pid not in [it.pid for it in running]:
                    return True
            return not (now := await in_database(load, self.row.pk)) or is_gone(now)

        def report(ended: bool) -> HttpResponse:
            text = (
                _("Process %(name)s has ended.")
                if ended
                else _("Process %(name)s got the signal, and still runs. SIGKILL always ends it.")
            )
            return self.finish(message=self.worded(text))

        return self.finish_after(form, has_ended, report)


urls = [
    path("sandboxes/<slug:pk>/folder/", Folder.as_view(), name="sandbox-folder"),
    path("sandboxes/<slug:pk>/folder/new/", MakeFolder.as_view(), name="sandbox-mkdir"),
    path("sandboxes/<slug:pk>/folder/delete/", RemoveFile.as_view(), name="sandbox-rm"),
    path("sandboxes/<slug:pk>/processes/", Processes.as_view(), name="sandbox-processes"),
    path("sandboxes/<slug:pk>/processes/<int:pid>/", Signal.as_view(), name="sandbox-signal"),
]
