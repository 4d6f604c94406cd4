"""What a sandbox takes from secrets and config maps, as its node gets it. A node never stores it."""

from collections.abc import Iterable, Mapping

from pydantic import ConfigDict, Field

from cubespec.limits import OverLimit
from cubespec.messages import Message
from cubespec.requests import MAX_PROGRAM_BYTES
from cubespec.sources import VARIABLE_USE
from cubespec.tls import Identity


class Confidential(Message):
    model_config = ConfigDict(hide_input_in_errors=True, ser_json_bytes="base64", val_json_bytes="base64")


class Variable(Confidential):
    name: str
    value: str | None = Field(repr=False)  # None stands for the guest's address, which only its node knows.
    expands: bool = False


class File(Confidential):
    name: str
    mode: int
    content: bytes = Field(repr=False)


class Folder(Confidential):
    path: str
    sub_path: str | None
    files: list[File]


class Injection(Confidential):
    """A network rule with its secrets filled in. With a `problem`, requests to its host are refused."""

    host: str
    port: int
    headers: dict[str, str] = Field(default={}, repr=False)
    problem: str = ""


class Values(Confidential):
    problem: str = ""  # Why it cannot start. The variables and folders that this concerns are left out.
    variables: list[Variable] = []
    expanded_words: int = 0  # So many at the end of its command may hold `$(NAME)`.
    folders: list[Folder] = []
    injections: list[Injection] = []
    identity: Identity | None = None  # For the hosts of the injections.
    authority: str = ""  # The certificate that signed it.

    def environment(self, plain: Mapping[str, str], address: str) -> dict[str, str]:
        """The variables that go on top of the `plain` ones."""
        found: dict[str, str] = {}
        for it in self.variables:
            value = address if it.value is None else it.value
            found[it.name] = expand([value], {**plain, **found})[0] if it.expands else value
            if it.expands:
                check_length(found.values())
        return found


def check_length(texts: Iterable[str]) -> None:
    if sum(map(len, texts)) > MAX_PROGRAM_BYTES:
        raise OverLimit(f"Its command and variables come to more than {MAX_PROGRAM_BYTES} bytes.")


def expand(texts: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Replaces `$(NAME)` and `$$` as the kubelet does."""
    texts = list(texts)
    check_length(env.get(name, "") for text in texts for name in VARIABLE_USE.findall(text))
    return [VARIABLE_USE.sub(lambda it: "$" if it[1] is None else env.get(it[1], it[0]), it) for it in texts]
