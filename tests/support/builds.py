"""Builds in this process, for recipes that need no VM."""

import asyncio
import hashlib
import io
import subprocess
import tarfile

from django.core.files.storage import storages

from apps.accounts.models import Project
from apps.builds import actions, builder
from apps.sandboxes.actions import uploads
from apps.sandboxes.models import Blob, TemplateVersion

URL = "/api/v1/templates/"


def upload(content, project="default"):
    async def chunks():
        yield content

    asyncio.run(uploads.receive(Project.objects.get(name=project), chunks()))
    return hashlib.sha256(content).hexdigest()


def carry_out_all():
    while build := actions.claim():
        asyncio.run(builder.carry_out(build))


def newest(name):
    return TemplateVersion.objects.filter(template__name=name).latest("pk")


def built(api, name, **recipe):
    """The new version, ready or failed."""
    answer = api.post(URL, {"name": name, **recipe})
    if answer.status_code == 409:
        before = newest(name)
        answer = api.put(f"{URL}{name}/", recipe)
        answer = api.post(f"{URL}{name}/build/?cache=true") if newest(name) == before else answer
    assert answer.status_code < 300, answer.json()
    carry_out_all()
    return newest(name)


def root_of(version):
    """Its layers stacked as overlayfs does: for each path its tar member, and a file's bytes."""
    assert version.is_ready, version.message
    root = {}
    for digest in version.images:
        path = storages["states"].path(Blob(pk=digest).path)
        archive = tarfile.TarFile(fileobj=io.BytesIO(subprocess.check_output(["sqfs2tar", path])))
        for member in archive:
            if not member.isdir() and member.name in root:
                root = {name: it for name, it in root.items() if not f"{name}/".startswith(f"{member.name}/")}
            if not member.ischr():
                is_file = member.isreg() or member.islnk()
                root[member.name] = member, archive.extractfile(member).read() if is_file else None
    return root


def files_of(version):
    return {name: content for name, (_, content) in root_of(version).items() if content is not None}
