"""The names of images in registries."""

import re

HOST = r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?(?::[0-9]{1,5})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:{HOST}/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?", re.ASCII
)


def validate_image(reference: str) -> str:
    if len(reference) > 500 or not _REFERENCE.fullmatch(reference):
        raise ValueError(
            f"{reference[:80]!r} is not an image reference, such as registry.example.org/team/app:1.0"
        )
    return reference


def registry_of(reference: str) -> str:
    """Empty for the default one."""
    first, slash, _ = reference.partition("/")
    return first.lower() if slash and (re.search("[.:]", first) or first == "localhost") else ""


def is_latest(reference: str) -> bool:
    """Whether it has the tag `latest`, or neither a tag nor a digest."""
    return "@" not in reference and reference.rpartition("/")[2].partition(":")[2] in ("", "latest")
