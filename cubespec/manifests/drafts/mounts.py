"""A sandbox's mounts, from a Pod's volumes or from our own kind."""

from collections.abc import Collection

from cubespec.manifests import known_fields
from cubespec.manifests.drafts import sources
from cubespec.manifests.drafts.draft import NO_MEANING, Draft, Reader, ignore, refuse
from cubespec.manifests.field import Field
from cubespec.placement.base import advise

_OPTIONS: dict[str, Reader] = {"subPath": Field.text, "readOnly": Field.boolean}
_OWN_FIELDS: dict[str, Reader] = {"path": Field.text, "volume": Field.text, **_OPTIONS}
_SERVICE_ACCOUNT = "kube-api-access-"  # Kubernetes adds such a volume to every pod.


def take_own_mounts(draft: Draft, listed: Field) -> None:
    mounts = [Draft(mount) for mount in listed]
    for mount, source in zip(mounts, listed, strict=True):
        mount.take_each(source.expect_keys(_OWN_FIELDS, strict=True), _OWN_FIELDS)
    draft.list("mounts", listed, mounts)


def take_mounts(draft: Draft, listed: Field, declared: Field, claims: Collection[str] = ()) -> None:
    """`claims` are a stateful set's, which need no entry among the Pod's volumes and win over one."""
    volumes = {it.expect_keys(known_fields.VOLUME)["name"].required().text(): it for it in declared}
    mounts, files, used = [], list[Draft](), set()
    for source in listed:
        name = source.expect_keys(known_fields.VOLUME_MOUNT)["name"].required().text()
        refuse(source, {"subPathExpr": "use subPath"})
        ignore(source, "mountPropagation recursiveReadOnly")
        if name in claims:
            mounts.append(mount := _mount_point(source))
            mount.take("volume", source["name"])
            used.add(name)
            continue
        if name not in volumes:
            advice = advise(name, volumes) if volumes else "list it under the Pod's volumes"
            raise source["name"].error(f"there is no volume {name[:80]!r}; {advice}")
        if name.startswith(_SERVICE_ACCOUNT) and volumes[name]["projected"]:
            continue
        if kind := next((it for it in sources.FILE_VOLUMES if volumes[name][it]), None):
            files += sources.files(source, kind, volumes[name][kind])
        else:
            mounts.append(mount := _mount(source, volumes[name]))
            if name in used and "volume" not in mount.data:
                raise source["name"].error("is not supported: an emptyDir can be mounted at one path only")
        used.add(name)
    for name, volume in volumes.items():
        if name not in used:
            volume.warn(NO_MEANING if name.startswith(_SERVICE_ACCOUNT) else "is not mounted, and is ignored")
    draft.list("mounts", listed, mounts)
    draft.list("files_from", listed, files)


def _mount_point(source: Field) -> Draft:
    mount = Draft(source)
    mount.take("path", source["mountPath"].required())
    mount.take_each(source, _OPTIONS)
    return mount


def _mount(source: Field, volume: Field) -> Draft:
    if others := volume.entries().keys() - {"name", "persistentVolumeClaim", "emptyDir"}:
        raise volume[min(others)].error(
            f"is not supported: use one of persistentVolumeClaim, emptyDir, {', '.join(sources.FILE_VOLUMES)}"
        )
    mount = _mount_point(source)
    if claim := volume["persistentVolumeClaim"]:
        mount.take("volume", claim.expect_keys(("claimName", "readOnly"))["claimName"].required())
        if claim["readOnly"].boolean():
            mount.put("read_only", claim["readOnly"], True)
    else:
        options = volume["emptyDir"].expect_keys(("medium", "sizeLimit"))
        ignore(options, "medium sizeLimit", "is ignored: it is a folder on the sandbox's own disk")
    return mount
