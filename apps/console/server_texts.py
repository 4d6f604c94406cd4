"""Translates refusals, reasons and events, which the server makes and stores in English.

`scripts/messages` puts each of their templates in the catalogue, such as `Node {0} is being drained.`
A text is matched against those, and so is whatever fills its gaps.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from django.conf import settings
from django.utils import translation
from django.utils.translation import trans_real
from django.views.i18n import JavaScriptCatalog

CONTEXT = "server\x04"
GAP = re.compile(r"\{\d+\}")
# Where a text that fits no template is cut, the strongest first, with what then joins the parts.
JOINTS = [(re.compile(at), joint) for at, joint in (
    ("^ ", " "), ("\n", "\n"), (r"(?<=[.?]) ", " "), (r"\.$", "."), ("; ", "; "), (": ", ": "), (", ", ", "),
    (r"(?<=[0-9]) ", " "),
)]  # fmt: skip
LONGEST_TEXT = 4000
VAGUE_BELOW = 12  # In characters.
MOST_PARTS_TRIED = 300  # A tenant can choose the text, so the search is bounded.


class Template(NamedTuple):
    literals: list[str]
    wording: str

    @property
    def is_vague(self) -> bool:
        """Such as `{0} is {1}`, which many a guest's own sentence would fit."""
        return sum(map(len, self.literals)) < VAGUE_BELOW

    def gaps_in(self, text: str) -> list[str] | None:
        if len(self.literals) == 1:
            return [] if text == self.literals[0] else None
        first, last = self.literals[0], self.literals[-1]
        if not (text.startswith(first) and text.endswith(last, len(first))):
            return None
        rest, gaps = text[len(first) : len(text) - len(last)], []
        for literal in self.literals[1:-1]:
            gap, found, rest = rest.partition(literal) if literal else ("", True, rest)
            if not found:
                return None
            gaps.append(gap)
        return [*gaps, rest]

    def filled(self, values: list[str]) -> str:
        return GAP.sub(lambda gap: values[int(gap[0][1:-1])], self.wording)


class Attempt(NamedTuple):
    untranslated: int  # In characters.
    text: str


@functools.cache
def _templates(language: str) -> list[Template]:
    view = JavaScriptCatalog()
    view.translation = trans_real.translation(language)
    return [
        Template(GAP.split(english.removeprefix(CONTEXT)), str(wording))
        for english, wording in view.get_catalog().items()
        if english.startswith(CONTEXT)
    ]


class _Search:
    def __init__(self, language: str) -> None:
        self._templates, self._known = _templates(language), dict[str, Attempt]()

    def best(self, text: str) -> Attempt:
        if text not in self._known:
            self._known[text] = Attempt(len(text), text)
            if text and len(self._known) < MOST_PARTS_TRIED:
                self._known[text] = min(self._attempts(text), key=lambda it: it[0])
        return self._known[text]

    def _attempts(self, text: str) -> Iterator[Attempt]:
        yield Attempt(len(text), text)
        for template in self._templates:
            if (gaps := template.gaps_in(text)) is not None:
                parts = list(map(self.best, gaps))
                if template.is_vague and any(
                    it.text == gap and gap.count(" ") > 1 for it, gap in zip(parts, gaps, strict=True)
                ):
                    continue
                filled = template.filled([it.text for it in parts])
                yield Attempt(sum(it.untranslated for it in parts), filled)
                if not any(" " in it for it in gaps):
                    return
        for pattern, joint in JOINTS:
            if cuts := list(pattern.finditer(text)):
                for cut in cuts:
                    left, right = self.best(text[: cut.start()]), self.best(text[cut.end() :])
                    untranslated = left.untranslated + len(joint) + right.untranslated
                    yield Attempt(untranslated, f"{left.text}{joint}{right.text}")
                return


@functools.lru_cache(maxsize=4096)
def _in(language: str, text: str) -> str:
    return _Search(language).best(text).text


def translated(text: str) -> str:
    """In the page's language. What fits no template, such as a guest's own words, stays as it is."""
    language = translation.get_language() or settings.LANGUAGE_CODE
    return text if language == settings.LANGUAGE_CODE or len(text) > LONGEST_TEXT else _in(language, text)
