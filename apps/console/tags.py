"""Template tags and filters, which every template has without loading them."""

import functools
import json
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from django import template
from django.conf import settings
from django.contrib.staticfiles import finders
from django.forms.utils import flatatt
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import get_language, gettext

from apps.console import display_names
from apps.console.menu import FOR_MEMBERS, FOR_OPERATORS, MENU
from apps.console.server_texts import translated
from cubespec import export
from cubespec.durations import format_duration
from cubespec.labels import JOB_INDEX, JOB_NAME, TEMPLATE_HASH
from cubespec.placement import LabelSelector
from cubespec.resources import CPU, MEMORY, format_amount, is_bytes
from cubespec.stateful_sets import REPLICA_INDEX, REPLICA_NAME, REVISION_HASH

ADDED_BY_CONTROLLERS = {JOB_NAME, JOB_INDEX, TEMPLATE_HASH, REPLICA_INDEX, REPLICA_NAME, REVISION_HASH}

register = template.Library()

NOTHING = mark_safe('<span class="muted">&ndash;</span>')


@register.simple_block_tag(takes_context=True)
def live(context: template.Context, content: str, name: str, classes: str = "") -> SafeString:
    """A region that the page's socket keeps current."""
    if (regions := context.get("regions")) is not None:
        regions[name] = content
    return format_html('<div id="{}" class="{}" data-live>{}</div>', name, classes, content)


@register.simple_block_tag
def snippet(content: str) -> str:
    """Text to copy."""
    return render_to_string("console/parts/snippet.html", {"text": content})


@functools.cache
def _icons() -> Any:
    return json.loads(Path(str(finders.find("vendor/lucide-static/icon-nodes.json"))).read_bytes())


@register.simple_tag
@functools.cache
def icon(name: str) -> SafeString:
    shapes = format_html_join(
        "", "<{}{}/>", ((shape, flatatt(attributes)) for shape, attributes in _icons()[name])
    )
    return format_html('<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">{}</svg>', shapes)


@register.simple_tag
def button(
    label: str,
    route: str,
    *arguments: Any,
    symbol: str = "",
    look: str = "",
    post: bool = False,
    query: str = "",
    about: object = "",
) -> SafeString:
    """Opens a form in the dialog, or with `post` sends it at once. `about` tells like buttons apart."""
    url = reverse(route, args=arguments) + (f"?{query}" if query else "")
    attributes = {"class": look, "data-post" if post else "data-open": url}
    attributes |= {"aria-label": f"{label} {about}"} if about else {}
    return format_html(
        '<button type="button"{}>{}{}</button>', flatatt(attributes), icon(symbol) if symbol else "", label
    )


@register.filter
def badge(state: str) -> SafeString:
    label, tone = display_names.STATES.get(state, (state, "quiet"))
    return format_html('<span class="badge {}">{}</span>', tone, label)


@register.filter
def tone(state: str) -> str:
    return display_names.STATES[state][1]


@register.filter
def word(value: str) -> str:
    return str(display_names.WORDS.get(value) or display_names.STATES.get(value, (value,))[0])


@register.filter
def yes(value: object) -> str:
    return gettext("Yes") if value else gettext("No")


@register.filter
def when(moment: datetime | None) -> SafeString:
    """The browser words it, as time passes."""
    if not moment:
        return NOTHING
    return format_html(
        '<time datetime="{}">{} UTC</time>',
        moment.isoformat(timespec="milliseconds"),
        f"{moment:%Y-%m-%d %H:%M}",
    )


@register.filter
def size(count: int | None) -> str:
    value = float(count or 0)
    for unit in ("B", "Ki", "Mi", "Gi", "Ti", "Pi"):
        if value < 1024 or unit == "Pi":
            break
        value /= 1024
    return f"{round(value, 1 if value < 100 else 0):g}\N{NO-BREAK SPACE}{unit}"


@register.filter
def amount(count: int | None, resource: str) -> str:
    if is_bytes(resource):
        return size(count)
    if resource == CPU and count and count > 1000:
        return f"{round(count / 1000, 2):,}".removesuffix(".0")
    return format_amount(resource, count or 0)


@register.filter
def cpu_and_memory(resources: Mapping[str, int]) -> str:
    return f"{amount(resources.get(CPU), CPU)} CPU · {size(resources.get(MEMORY))}"


@register.filter
def brief(message: str) -> str:
    """For lists: the scheduler's summary without its account of preemption."""
    return translated(message.partition(" preemption: ")[0])


@register.filter
def said(message: object) -> str:
    """One of the server's own texts, in the page's language."""
    return translated(str(message or ""))


@register.filter
def reason(name: str) -> str:
    """English pages show the API's own word, which people search for."""
    return (
        name
        if get_language() in (None, settings.LANGUAGE_CODE)
        else str(display_names.REASONS.get(name, name))
    )


@register.filter
def duration(seconds: float) -> str:
    return format_duration(round(seconds) if seconds >= 10 else round(seconds, 2))


@register.filter
def figure(number: float) -> str:
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 3}f}"


@register.filter
def hours(seconds: float) -> str:
    return figure(seconds / 3600)


@register.filter
def chips(pairs: Mapping[str, str]) -> SafeString:
    items = ((f"{key}={value}" if value else key,) for key, value in pairs.items())
    return format_html_join(" ", '<span class="chip">{}</span>', items) or NOTHING


@register.filter
def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Without the long ones that controllers add, which say no more than the sandbox's name."""
    return {key: value for key, value in labels.items() if key not in ADDED_BY_CONTROLLERS}


@register.filter
def selector(stored: Mapping[str, Any]) -> str:
    return ",".join(map(str, LabelSelector.model_validate(stored).requirements()))


@register.filter
def shell(command: Sequence[str]) -> str:
    return shlex.join(command)


@register.filter
def yaml(data: dict[str, Any]) -> str:
    return export.as_yaml(data)


@register.filter(name="json")
def as_json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)


@register.filter
def at(mapping: Mapping[Any, Any], key: object) -> Any:
    """A lookup that, unlike the dot, never falls back on a method such as `items`."""
    return mapping.get(key)


@register.simple_tag
def gauge(part: float | None, whole: float | None, look: str = "", mark: float | None = None) -> SafeString:
    """A bar beside figures that say the same. `mark` is a thinner one inside it."""

    def share(value: float | None) -> str:
        return f"{min(100, 100 * (value or 0) / whole) if whole else 0:.2f}"

    look = look or ("waiting" if whole is not None and (part or 0) >= 0.9 * whole else "accent")
    inner = format_html('<rect class="mark" y="35%" width="{}%" height="30%"/>', share(mark)) if mark else ""
    return format_html(
        '<svg class="bar" aria-hidden="true"><rect class="{}" width="{}%" height="100%"/>{}</svg>',
        look,
        share(part),
        inner,
    )


@register.simple_tag
def menu(is_operator: bool, may_write: object = True) -> list[Any]:
    hidden = (set() if is_operator else FOR_OPERATORS) | (set() if may_write else FOR_MEMBERS)
    return [(heading, [it for it in entries if it[0] not in hidden]) for heading, entries in MENU]
