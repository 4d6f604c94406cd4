"""Bars of segments, drawn as SVG, since the policy allows no style attributes."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from django.utils.safestring import SafeString, mark_safe

COLOURS = 12
WIDE_ENOUGH_FOR_A_NAME = 14  # In percent.


class Segment(NamedTuple):
    key: str  # So that it is the same element after an update, and can glide.
    value: float
    look: str
    title: str
    link: str = ""
    name: str = ""


def colour(number: int) -> str:
    return f"colour-{number % COLOURS}"


def stacked(segments: Sequence[Segment], whole: float, *, least: float = 0) -> SafeString:
    """Each takes at least `least` percent. If they overflow, a line marks where the whole ends."""
    shares = [max(least, 100 * it.value / whole if whole else 0) for it in segments]
    scale, x, shapes = 100 / max(100, sum(shares)), 0.0, []
    names = []
    for segment, share in zip(segments, shares, strict=True):
        key = f' id="{escape(segment.key)}"' if segment.key else ""
        link = f' data-link="{escape(segment.link)}"' if segment.link else ""
        box = f'x="{x:.2f}%" width="{share * scale:.2f}%" height="100%"'
        shapes.append(
            f'<rect{key}{link} class="{segment.look}" {box}><title>{escape(segment.title)}</title></rect>'
        )
        if segment.name and share * scale >= WIDE_ENOUGH_FOR_A_NAME:
            names.append(f'<svg {box}><text x="7" y="64%">{escape(segment.name)}</text></svg>')
        x += share * scale
    if whole and (total := sum(it.value for it in segments)) > whole:
        shapes.append(f'<rect class="mark" x="{100 * whole / total:.2f}%" width="2" height="100%"/>')
    return mark_safe(f'<svg class="bar stacked" aria-hidden="true">{"".join(shapes + names)}</svg>')
