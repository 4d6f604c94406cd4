"""Edits a text file in a sandbox. A file that could not be saved as it was read is not opened."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.common.errors import Conflict, Invalid
from apps.console.base import FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Code, Text
from apps.console.pages.inside import LARGEST_EDITED, Inside
from apps.sandboxes.actions.requests import enter_sandbox
from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.availability import when_awake
from apps.sandboxes.models import Sandbox


class FileForm(Form):
    content = Code(_("Content"), lines=24, strip=False)
    digest = Text(widget=forms.HiddenInput)


async def _start_of(sandbox: Sandbox, path: str) -> bytes:
    """All of it, or more than can be edited."""
    stream, _opened = await guest.start_operation(sandbox, "read_file", path=path)
    data = b""
    with contextlib.closing(stream):
        async for piece in guest.output_until_done(stream):
            if len(data := data + piece) > LARGEST_EDITED:
                break
    return data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _as_in(original: bytes, text: str) -> bytes:
    """With the line ends that the file had."""
    return text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode()


def _editable(data: bytes) -> str:
    if len(data) > LARGEST_EDITED:
        raise Invalid({"": gettext("It is larger than 256 KiB. Download it to edit it.")})
    text = data.decode(errors="replace").replace("\r\n", "\n")
    if "\0" in text or "\r" in text or _as_in(data, text) != data:
        raise Invalid(
            {"": gettext("It is not UTF-8 text with one kind of line end. Download it to edit it.")}
        )
    return text


class EditFile(Inside, FormView):
    form_class, title, done = FileForm, _("Edit %(name)s"), _("Saved %(name)s.")
    template = "console/sandbox/editor.html"

    def worded(self, text: Any) -> str:
        return str(text) % {"name": self.path}

    def _reading(self, verb: str) -> Callable[[], Awaitable[bytes]]:
        enter_sandbox(self.actor, sandbox := self.row, verb, path=(where := self.path))
        return lambda: when_awake(sandbox, _start_of, where)

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        def show(data: bytes) -> HttpResponse:
            initial = {"content": _editable(data), "digest": _digest(data)}
            return self.show(FileForm(initial=initial, actor=self.actor))

        return self.after(self._reading("download"), show)

    def perform(self, form: Form) -> HttpResponse:
        read, typed = self._reading("upload"), form.cleaned_data
        changed = gettext(
            "It was changed after you opened this form, so nothing is saved. Send it again to go ahead."
        )

        async def save() -> None:
            if (present := _digest(original := await read())) != typed["digest"]:
                form.data = {**self.request.POST.dict(), "digest": present}
                raise Conflict(changed)

            async def content() -> AsyncIterator[bytes]:
                yield _as_in(original, typed["content"] or "")

            await when_awake(self.row, guest.upload, content(), path=self.path)

        return self.finish_after(form, save)


urls = [path("sandboxes/<slug:pk>/folder/edit/", EditFile.as_view(), name="sandbox-edit-file")]
