"""The routes through which a node saves a sandbox that is pausing, and fetches what one starts from."""

import asyncio
from collections.abc import AsyncIterator
from typing import IO

from asgiref.sync import async_to_sync
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.http import StreamingHttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.bodies import Upload
from apps.common.database import release
from apps.common.errors import Conflict, Missing, Refusal
from apps.nodes.node_api import NodeView
from apps.sandboxes.actions import blobs, pools
from apps.sandboxes.models import Blob, Sandbox
from apps.sandboxes.states import State
from cubespec import sizes

READ_BYTES = 1 << 20


async def _contents(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while chunk := await asyncio.to_thread(file.read, READ_BYTES):
            yield chunk


def _download(blob: Blob) -> StreamingHttpResponse:
    with blobs.failures_explained("give it back"):
        release()
        return StreamingHttpResponse(_contents(blobs.open_stored(blob)))


class BlobView(NodeView):
    def _sandbox(self, sandbox_id: str, state: State) -> Sandbox:
        sandbox = self.node.sandboxes.filter(pk=sandbox_id, state=state).first()
        if sandbox is None or sandbox.is_saved:
            raise Conflict(f"That sandbox is not {state} on this node.")
        return sandbox

    def post(self, request: Request, sandbox_id: str, digest: str) -> Response:
        """200 if the store has it, and now keeps it; 204 if not."""
        self._sandbox(sandbox_id, State.PAUSING)
        with blobs.failures_explained("take it"):
            return Response(status=200 if blobs.keep_if_stored(digest) else 204)

    def put(self, request: Request, sandbox_id: str, digest: str) -> Response:
        limits = self._sandbox(sandbox_id, State.PAUSING).limits
        release()
        most = max(2 * sizes.vm_memory(limits), 2 * sizes.disk_size(limits), blobs.LARGEST_IMAGE)
        with blobs.failures_explained("take it"), TemporaryUploadedFile("blob", None, 0, None) as file:
            if async_to_sync(blobs.receive)(Upload.of(request).chunks(), file, most) != digest:
                raise Refusal("What arrived has another checksum.")
            blobs.store(digest, file)
        return Response(status=201)

    def get(self, request: Request, sandbox_id: str, digest: str) -> StreamingHttpResponse:
        sandbox = self._sandbox(sandbox_id, State.STARTING)
        blob = (
            (Blob.objects if digest in sandbox.template_version.images else sandbox.blobs)
            .filter(pk=digest)
            .first()
        )
        if blob is None:
            raise Missing(f"The saved state has no part {digest[:12]}.")
        return _download(blob)


class PoolImageView(NodeView):
    def get(self, request: Request, digest: str) -> StreamingHttpResponse:
        is_wanted = any(digest in it.template.images for it in pools.DesiredPools().of(self.node))
        if not (is_wanted and (blob := Blob.objects.filter(pk=digest).first())):
            raise Missing(f"No pool of this node has the image {digest[:12]}.")
        return _download(blob)
