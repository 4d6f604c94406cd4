"""The routes through which a node saves a sandbox that is pausing, and fetches what one starts from."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import IO, Annotated

from django.http import StreamingHttpResponse
from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.bodies import Upload, UploadBroken
from apps.common.cleanup import when_request_ends
from apps.common.database import in_store
from apps.common.errors import Conflict, Missing, Refusal
from apps.common.later import Later, Outcome, outcome_of
from apps.common.rest import after, body, query
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes.actions import blobs, held_states, pools, stored_states
from apps.sandboxes.for_nodes import partial_uploads
from apps.sandboxes.models import Blob, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec import sizes
from cubespec.messages import OFFSET_HEADER, DigestList, UploadEnd

READ_BYTES = 1 << 20


class Part(BaseModel):
    offset: Annotated[int, Field(ge=0, lt=1 << 60)] = 0
    is_part: bool = False  # Of a layered state, and so of one sandbox.


async def _contents(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await in_store(file.read, READ_BYTES):
        yield chunk


def _download(blob: Blob, request: Request) -> Later:
    offset = query(Part, request).offset

    async def opened() -> IO[bytes]:
        with blobs.failures_explained("give it back"):
            file = await in_store(blobs.open_stored, blob)
            when_request_ends(file.close)
            file.seek(offset)
            return file

    return after(opened, lambda file: StreamingHttpResponse(_contents(file), headers={OFFSET_HEADER: offset}))


def _offer(sandbox_id: str, digest: str) -> Response:
    with blobs.failures_explained("take it"):
        if blobs.keep_if_stored(digest):
            return Response()
        return Response(status=204, headers={OFFSET_HEADER: str(partial_uploads.arrived(sandbox_id, digest))})


def _missing(sandbox: Sandbox, digests: list[str]) -> DigestList:
    with blobs.failures_explained("take it"):
        return DigestList(
            digests=blobs.missing_among(digests, set(sandbox.blobs.values_list("pk", flat=True)))
        )


def _store(sandbox: Sandbox, digest: str, part: Part, file: partial_uploads.PartialUpload) -> None:
    blobs.store(digest, file)
    if part.is_part:
        stored_states.link_part(sandbox, digest)


async def _receive(sandbox: Sandbox, digest: str, part: Part, upload: Upload) -> None:
    most = max(2 * sizes.vm_memory(sandbox.limits), 2 * sizes.disk_size(sandbox.limits), blobs.LARGEST_IMAGE)
    with (
        blobs.failures_explained("take it"),
        partial_uploads.continued(sandbox.pk, digest, part.offset) as file,
    ):
        try:
            if await blobs.receive(upload.chunks(), file, most) != digest:
                raise Refusal("What arrived has another checksum.")
            await in_store(_store, sandbox, digest, part, file)
        except Exception as error:
            if not isinstance(error, UploadBroken):
                file.discard()
            raise
        file.discard()


class SavingView(NodeView):
    """Its route names a sandbox that is pausing, or a state that the node holds."""

    def _sandbox(self, sandbox_id: str, state: State) -> Sandbox:
        sandbox = self.node.sandboxes.filter(pk=sandbox_id, state=state).first()
        if sandbox is None or sandbox.is_saved:
            raise Conflict(f"That sandbox is not {state} on this node.")
        return sandbox

    def _saving(self, sandbox_id: str) -> Sandbox:
        name = self.kwargs.get("held")
        return held_states.sandbox_of(self.node, name) if name else self._sandbox(sandbox_id, State.PAUSING)


class MissingBlobsView(SavingView):
    def post(self, request: Request, sandbox_id: str = "", held: str = "") -> Later:
        """Those of the files that the store lacks. It keeps the others, and with `all` no more."""
        sandbox, digests = self._saving(sandbox_id), body(DigestList, request).digests
        if held and "all" in request.query_params:
            held_states.begin_upload(self.node, held, set(digests))
        return after(lambda: in_store(_missing, sandbox, digests), answer)


class BlobView(SavingView):
    def post(self, request: Request, sandbox_id: str = "", digest: str = "", held: str = "") -> Later:
        """200 if the store has it, and now keeps it. Otherwise 204, with the offset to upload from."""
        sandbox = self._saving(sandbox_id)
        return after(lambda: in_store(_offer, sandbox.pk, digest), lambda response: response)

    def put(self, request: Request, sandbox_id: str = "", digest: str = "", held: str = "") -> Later:
        work = partial(_receive, self._saving(sandbox_id), digest, query(Part, request), Upload.of(request))

        def respond(outcome: Outcome) -> Response:
            outcome()
            return Response(status=201)

        # The file stays locked until it is stored, also if the node hangs up meanwhile. Nobody reads an
        # error then, so it is returned rather than raised, which asyncio would log as a crash.
        return after(lambda: asyncio.shield(outcome_of(work)), respond)

    def get(self, request: Request, sandbox_id: str = "", digest: str = "", held: str = "") -> Later:
        sandbox = self._sandbox(sandbox_id, State.STARTING)
        blob = (
            (Blob.objects if digest in sandbox.template_version.images else sandbox.blobs)
            .filter(pk=digest)
            .first()
        )
        if blob is None:
            raise Missing(f"The saved state has no part {digest[:12]}.")
        return _download(blob, request)


class ResultView(BlobView):
    http_method_names = ["post", "put"]

    def post(self, request: Request, sandbox_id: str = "", digest: str = "", held: str = "") -> Later:
        """The sandbox keeps a file that is there, since its report may come long after."""
        sandbox = self._saving(sandbox_id)

        def offer() -> Response:
            if (response := _offer(sandbox.pk, digest)).status_code == 200:
                stored_states.link_upload(sandbox, digest)
            return response

        return after(lambda: in_store(offer), lambda response: response)

    def _saving(self, sandbox_id: str) -> Sandbox:
        sandbox = self.node.sandboxes.filter(pk=sandbox_id, state__in=HOLDING_ROOM).first()
        if not (sandbox and sandbox.keeps_results):
            raise Conflict("No results of that sandbox are expected from this node.")
        return sandbox


class UploadEndView(NodeView):
    def post(self, request: Request, held: str) -> Response:
        if state := body(UploadEnd, request).state:
            held_states.record_stored(self.node, held, state)
        else:
            held_states.lose(
                self.node.held_states.filter(pk=held), f"Node {self.node} has lost its saved state."
            )
        return Response(status=204)


class DroppedPartsView(NodeView):
    def post(self, request: Request) -> Response:
        """Those of a node's copies that the store no longer has."""
        asked = set(body(DigestList, request).digests)
        stored = Blob.objects.filter(pk__in=asked).values_list("pk", flat=True)
        return answer(DigestList(digests=sorted(asked.difference(stored))))


class PoolImageView(NodeView):
    def get(self, request: Request, digest: str) -> Later:
        is_wanted = any(digest in it.template.images for it in pools.DesiredPools().of(self.node))
        if not (is_wanted and (blob := Blob.objects.filter(pk=digest).first())):
            raise Missing(f"No pool of this node has the image {digest[:12]}.")
        return _download(blob, request)
