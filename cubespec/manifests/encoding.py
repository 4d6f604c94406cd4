"""Bytes to text, however an editor or a shell saved them."""

import json

from cubespec.manifests.errors import ManifestError


def decode(data: bytes, file: str) -> str:
    """UTF-8, UTF-16 or UTF-32. Guessing at any other code page would store other text than was meant."""
    try:
        text = _with_newlines(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = _with_newlines(error.object[: error.start].decode(error.encoding)).count("\n") + 1
        problem = f"this line is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise ManifestError(problem, file, line) from None
    # Files that were joined keep a byte order mark at each seam, and DOS tools end theirs with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
