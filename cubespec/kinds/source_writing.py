"""A request's `env_from` and `files_from`, as a Pod has them."""

from cubespec.kinds.base import Object
from cubespec.kinds.writing import stated


def _kind(source: Object) -> str:
    return next((it for it in ("secret", "configMap") if it in source), "")


def _object(source: Object) -> Object:
    return stated(name=source[_kind(source)], optional=source.get("optional"))


def _own(source: Object) -> Object:
    if "field" in source:
        return {"fieldRef": {"fieldPath": source["field"]}}
    return {"resourceFieldRef": stated(resource=source["resource"], divisor=source.get("divisor"))}


def _takes_all_keys(source: Object) -> bool:
    return bool(_kind(source)) and "key" not in source


def env_from(sources: list[Object]) -> list[Object]:
    whole = filter(_takes_all_keys, sources)
    return [{f"{_kind(it)}Ref": _object(it), **stated(prefix=it.get("prefix"))} for it in whole]


def env(sources: list[Object]) -> list[Object]:
    def value(source: Object) -> Object:
        if "value" in source:
            return {"value": source["value"]}
        if kind := _kind(source):
            return {"valueFrom": {f"{kind}KeyRef": _object(source) | {"key": source["key"]}}}
        return {"valueFrom": _own(source)}

    return [{"name": it.get("name") or it["key"], **value(it)} for it in sources if not _takes_all_keys(it)]


def _projection(source: Object) -> Object:
    item = stated(path=source.get("name")) | ({"mode": int(source["mode"], 8)} if "mode" in source else {})
    if not (kind := _kind(source)):
        return {"downwardAPI": {"items": [item | _own(source)]}}
    items = [] if _takes_all_keys(source) else [{"key": source["key"], "path": source["key"]} | item]
    return {kind: _object(source) | stated(items=items)}


def volumes(sources: list[Object]) -> tuple[list[Object], list[Object]]:
    """A projected volume for each folder, and the mounts of those."""
    declared, mounts = [], []
    for number, path in enumerate(dict.fromkeys(it["path"] for it in sources), 1):
        own = [it for it in sources if it["path"] == path]
        projected: Object = {"sources": list(map(_projection, own))}
        if mode := next((it["mode"] for it in own if _takes_all_keys(it) and "mode" in it), None):
            projected["defaultMode"] = int(mode, 8)
        declared.append({"name": f"files-{number}", "projected": projected})
        mounts.append(stated(name=f"files-{number}", mountPath=path, subPath=own[0].get("subPath")))
    return declared, mounts
