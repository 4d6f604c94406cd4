"""The console's websocket. It draws a page's live regions again when what they show may have changed."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Coroutine
from typing import Any
from urllib.parse import unquote, urlsplit

from django.db import DatabaseError, connection
from django.http import HttpRequest, QueryDict
from django.template.loader import render_to_string
from django.urls import Resolver404, resolve
from django.utils import translation

from apps.accounts import watching
from apps.accounts.actors import Actor
from apps.accounts.revocation import permission_of, renewed
from apps.accounts.sockets import REVOKED, CallersSocket, headers_of
from apps.common import callers, subscriptions
from apps.common.database import release
from apps.common.errors import Refusal
from apps.common.threads import FairPool
from apps.console.base import Page

RESYNC_SECONDS = 10  # Redis drops messages silently while it restarts.
BETWEEN_DRAWINGS_SECONDS = 0.2
NO_SUCH_PAGE = 4404

log = logging.getLogger(__name__)
# One thread, which rests as long as it worked: however many pages are open, they leave the API half a core.
_painter = FairPool("live pages", 1, each=1)


class Watched:
    """The page that a socket shows, and what it was last sent."""

    def __init__(self, request: dict[str, Any], scope: Any) -> None:
        self.url, self._language = str(request["url"]), str(request.get("language"))
        self._match = resolve(unquote(urlsplit(self.url).path))
        self.view: type[Page] = getattr(self._match.func, "view_class", object)  # type: ignore[arg-type]
        if not issubclass(self.view, Page):
            raise Resolver404
        self._host = headers_of(scope).get("host", "")
        self._scheme = "https" if scope.get("scheme") == "wss" else "http"
        self._sent: dict[str, str] = {}

    def news(self, actor: Actor) -> dict[str, Any] | None:
        """None if the actor's credentials are no longer good."""
        if not (current := renewed(actor)):
            return None
        page = self.view()
        page.setup(self._request(current), **self._match.kwargs)
        page.actor = current
        with translation.override(self._language if translation.check_for_language(self._language) else None):
            try:
                regions = page.regions()
            except Refusal as refusal:
                self._sent = {}
                context = {"frame": "console/frames/bare.html", "refusal": refusal}
                return {"url": self.url, "refused": render_to_string("console/refused.html", context)}
        changed = {name: html for name, html in regions.items() if self._sent.get(name) != html}
        self._sent = regions
        return {"url": self.url, "regions": changed}

    def _request(self, actor: Actor) -> HttpRequest:
        request, address = HttpRequest(), urlsplit(self.url)
        request.method, request.path, request.GET = "GET", unquote(address.path), QueryDict(address.query)
        request.META["HTTP_HOST"] = self._host
        request._get_scheme = lambda: self._scheme  # type: ignore[attr-defined]
        assert actor.user
        request.user = actor.user
        return request


async def _paint(page: Watched, actor: Actor) -> dict[str, Any] | None:
    def timed() -> dict[str, Any] | None:
        began = time.thread_time()
        try:
            return page.news(actor)
        except DatabaseError:
            connection.close()
            raise
        finally:
            release()
            _painter.share_of("rest").submit(time.sleep, time.thread_time() - began)

    return await asyncio.wrap_future(callers.threads(_painter).submit(timed))


class LiveConsumer(CallersSocket):
    """The page sends `{"url": …, "language": …}`, at first and whenever its filters change."""

    _following: asyncio.Task[None] | None = None

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            page = Watched(json.loads(text_data or ""), self.scope)
        except (ValueError, TypeError, KeyError, RecursionError, Resolver404):
            await self.close(NO_SUCH_PAGE)
        else:
            self._follow(self._show(page))

    async def disconnect(self, code: int) -> None:
        if self._following:
            self._following.cancel()

    def _follow(self, work: Coroutine[Any, Any, None]) -> None:
        if self._following:
            self._following.cancel()
        self._following = asyncio.create_task(work)

    async def _show(self, page: Watched) -> None:
        """Changes that come while it is drawn, or while it waits its turn, make one more drawing."""
        code = REVOKED
        try:
            shown = subscriptions.kinds, {*page.view.kinds, "project"}
            permitted = watching.changes, permission_of(self.actor).subjects
            async with contextlib.aclosing(subscriptions.beats(RESYNC_SECONDS, shown, permitted)) as beats:
                async for _ in beats:
                    if (news := await _paint(page, self.actor)) is None:
                        break
                    await self.send(json.dumps(news))  # Also with no change: silence means a lost socket.
                    await asyncio.sleep(BETWEEN_DRAWINGS_SECONDS)
        except OSError:
            return
        except Exception:
            log.exception("Cannot draw %s", page.view.__name__)
            code = 1000  # The page connects again.
        with contextlib.suppress(OSError):
            await self.close(code)
