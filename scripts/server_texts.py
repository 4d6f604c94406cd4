"""Prints a module that names each of the server's own messages, so that gettext finds them.

They are f-strings in the source. `apps/console/server_texts.py` matches finished texts against them.
"""

import ast
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic_core._pydantic_core import list_all_errors

from cubespec.reasons import Reason

SOURCES = """
    apps/accounts/*.py apps/common/errors.py apps/common/deletion.py apps/kinds/*.py
    apps/nodes/*.py apps/sandboxes/*.py apps/sandboxes/actions/*.py apps/sandboxes/for_guests/availability.py
    apps/scheduling/**/*.py apps/deployments/**/*.py apps/jobs/**/*.py apps/secrets/*.py apps/services/*.py
    apps/usage/*.py apps/webhooks/*.py apps/manifests/**/*.py apps/ports/actions.py apps/ports/proxy.py
    cubespec/*.py cubespec/placement/*.py cubespec/manifests/**/*.py cubespec/kinds/*.py
"""
# No page shows what these say.
UNSEEN = re.compile(
    r"(migrations|/api/|api\.py|admin|models\.py|serializers|authentication|watching|blobs|gateway|views/|view/"
    r"|plugins|login_links|simulat|cubespec/(messages|streams|folder_streams|tls|encryption|moved|environment|export|logs))"
)
NOT_FOR_USERS = re.compile(
    r"_|(.*\.)?(n?gettext\w*|log\.\w+|re\.\w+|set_aside_on_error|split|values_list|RawSQL|execute|Kind"
    r"|RuntimeError|TypeError|LookupError|ImproperlyConfigured|IllegalTransition)"
)
DOCUMENTATION = ("description", "help_text", "verbose_name", "verbose_name_plural")
WORDS = re.compile(r"[A-Za-z)]{2}[,.:;]? [A-Za-z{]|\} [A-Za-z]{2}|^[A-Z][a-z]+\.$")
PYDANTIC = """
    missing greater_than greater_than_equal less_than less_than_equal literal_error enum int_type int_parsing
    int_from_float float_type string_type bool_type dict_type list_type finite_number
"""
# Those of libraries and guests, and those that the source puts together from single words.
ELSEWHERE = [
    *[
        "Pending",
        "Starting",
        "Running",
        "Restarting",
        "Pausing",
        "Paused",
        "Terminating",
        "Succeeded",
        "Failed",
        "Deleted",
    ],
    "Insufficient memory",
    "request {0} less {1}",
    "request {0} less memory",
    "request no {0}",
    "1 is",
    "a fork",
    "a list",
    "a mapping",
    "It waits because {0} is over its share by {1}",
    "{0} has no such one, only {1}",
    "{0} has no earlier one, only {1}",
    "{0} is not from {1} to {2}",
    "may hold at most {0} entries",
    "The main command exited with status {0}.",
    "This password is too short. It must contain at least {0} characters.",
    "String should have at least {0} character",
    "No closing quotation",
    "Nothing listens on port {0}.",
    "{0}: No such file or directory",
    "{0}: Permission denied",
]


def _template(node: ast.JoinedStr) -> str:
    gaps = itertools.count()
    return "".join(
        str(it.value) if isinstance(it, ast.Constant) else f"{{{next(gaps)}}}" for it in node.values
    )


def _texts(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Expr(value=ast.Constant()) | ast.Assert():
            return
        case ast.Call() if NOT_FOR_USERS.fullmatch(ast.unparse(node.func)):
            return
        case ast.Call(func=ast.Name(id="ProfileSpec"), keywords=keywords):
            for keyword in keywords:  # A built-in profile's description is on its card.
                yield from _texts(keyword.value)
        case ast.keyword() if node.arg in DOCUMENTATION:
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr():
            yield _template(node)
            for gap in (it for it in node.values if isinstance(it, ast.FormattedValue)):
                yield from _texts(gap.value)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _texts(child)


def _is_message(text: str) -> bool:
    words = text.split()
    code_names = sum(
        bool(re.fullmatch(r"[a-z]+([A-Z_]\w+)+|labels|metadata|spec|selector", it)) for it in words
    )
    is_list_of_names = all(map(str.isidentifier, words)) and 2 * code_names > len(words)
    return bool(WORDS.search(text)) and "\n" not in text and not is_list_of_names


def _of_pydantic() -> Iterator[str]:
    for error in list_all_errors():
        if error["type"] in PYDANTIC.split():
            yield (text := re.sub(r"\{\w+\}", "{0}", error["message_template_python"]))
            yield text.removeprefix("Input ")  # As a manifest's errors have it.


def main() -> None:
    paths = sorted({it for pattern in SOURCES.split() for it in Path().glob(pattern)})
    trees = (ast.parse(it.read_text()) for it in paths if not UNSEEN.search(str(it)))
    found = [it.strip(" ,;") for tree in trees for it in _texts(tree) if _is_message(it)]
    for text in dict.fromkeys([*found, *_of_pydantic(), *ELSEWHERE]):
        sys.stdout.write(f"pgettext('server', {text!r})\n")
    for reason in filter(None, Reason):
        sys.stdout.write(f"pgettext('reason', {reason.value!r})\n")


if __name__ == "__main__":
    main()
