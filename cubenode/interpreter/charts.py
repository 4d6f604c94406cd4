"""The data of a matplotlib figure, in the form of the E2B SDK's `chart`."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import pandas
from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge
from matplotlib.ticker import FixedLocator

Chart = dict[str, Any]

MAX_POINTS = 100_000
UNIT = re.compile(r"\s\((.+?)\)|\[(.+?)\]")  # As in "Time (s)" and "Time [s]".


def describe(figure: Any) -> Chart | None:
    charts = [_chart(axes) for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    title = figure._suptitle and figure._suptitle.get_text()  # Debian's matplotlib has no getter yet.
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title} if charts else None


def _chart(axes: Any) -> Chart:
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    size = sum(len(it.get_xydata()) for it in axes.lines) + sum(
        len(it.get_offsets()) for it in axes.collections
    )
    if axes.name == "rectilinear" and size <= MAX_POINTS:
        # Boxes and error bars are drawn with lines, so lines come after them.
        for read in (_pie, _bars, _boxes, _points):
            if found := read(axes):
                return chart | found
    return chart


def _number(value: Any) -> float | None:
    """JSON has no NaN."""
    return float(value) if not numpy.ma.is_masked(value) and math.isfinite(value) else None


def _name(artist: Any, otherwise: str) -> str:
    label = artist.get_label()
    return label if label and not label.startswith("_") else otherwise


def _titles(x_axis: Any, y_axis: Any) -> Chart:
    titles: Chart = {}
    for letter, axis in (("x", x_axis), ("y", y_axis)):
        unit = UNIT.search(text := axis.get_label_text())
        titles |= {f"{letter}_label": text or None, f"{letter}_unit": unit and (unit[1] or unit[2])}
    return titles


def _ticks(axis: Any) -> dict[float, str]:
    places = axis.get_majorticklocs()
    return dict(zip(map(float, places), axis.get_major_formatter().format_ticks(places), strict=True))


def _scale(axis: Any) -> tuple[str, Callable[[Any], object]]:
    """Its name, and what a place on it stands for."""
    formatter = axis.get_major_formatter()
    if isinstance(formatter, category.StrCategoryFormatter):
        return "categorical", lambda it: _number(it) if _number(it) is None else formatter(it) or float(it)
    if "Period" in type(axis.converter).__name__ and getattr(axis, "freq", None):  # pandas counts periods.
        return "datetime", lambda it: None if _number(it) is None else _period(it, axis.freq)
    if "Date" in type(axis.converter).__name__:
        return "datetime", lambda it: None if _number(it) is None else dates.num2date(it).isoformat()
    return axis.get_scale(), _number


def _period(ordinal: float, frequency: Any) -> str:
    return str(pandas.Period(ordinal=int(ordinal), freq=frequency).start_time.isoformat())


def _points(axes: Any) -> Chart | None:
    # Lines across the whole chart, as from `axhline`, are no data.
    lines = [it for it in axes.lines if it.get_transform() == axes.transData and len(it.get_xydata())]
    series = [(_name(it, f"Line {at}"), it.get_xydata()) for at, it in enumerate(lines)]
    clouds = [
        it
        for it in axes.collections
        if isinstance(it, PathCollection) and it.get_offset_transform() == axes.transData
    ]
    series += [(_name(it, f"Dataset {at}"), it.get_offsets()) for at, it in enumerate(clouds)]
    if not series:
        return None
    is_line = not clouds and any(it.get_linestyle() != "None" for it in lines)
    chart, values = {"type": "line" if is_line else "scatter", **_titles(axes.xaxis, axes.yaxis)}, []
    for letter, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        (scale, value), ticks = _scale(axis), _ticks(axis)
        values.append(value)
        chart |= {
            f"{letter}_scale": scale,
            f"{letter}_ticks": list(map(value, ticks)),
            f"{letter}_tick_labels": list(ticks.values()),
        }
    elements = [
        {"label": label, "points": [[values[0](x), values[1](y)] for x, y in points]}
        for label, points in series
    ]
    return chart | {"elements": elements}


def _labeller(axis: Any) -> Callable[[float], str]:
    """What stands near a named tick has that name, as the bars of a group do. All else has its place."""
    (scale, value), ticks = _scale(axis), _ticks(axis)
    is_named = scale == "categorical" or isinstance(axis.get_major_locator(), FixedLocator)

    def label(place: float) -> str:
        if is_named and ticks:
            return ticks[min(ticks, key=lambda it: abs(it - place))]
        return str(value(place)) if scale == "datetime" else f"{place:.10g}"

    return label


def _bars(axes: Any) -> Chart | None:
    """Whichever way the bars point, x is what they stand for and y is their value."""
    if not (groups := [it for it in axes.containers if isinstance(it, BarContainer)]):
        return None
    is_upright = groups[0].orientation != "horizontal"
    names, amounts = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    label, elements = _labeller(names), []
    for at, group in enumerate(groups):
        for bar in group:
            start, breadth, length = (
                (bar.get_x(), bar.get_width(), bar.get_height())
                if is_upright
                else (bar.get_y(), bar.get_height(), bar.get_width())
            )
            elements.append(
                {
                    "label": label(start + breadth / 2),
                    "group": _name(group, f"Group {at}"),
                    "value": _number(length),
                }
            )
    return {"type": "bar", **_titles(names, amounts), "elements": elements}


def _pie(axes: Any) -> Chart | None:
    elements = [
        {"label": _name(it, ""), "angle": _number(abs(it.theta2 - it.theta1)), "radius": _number(it.r)}
        for it in axes.patches
        if isinstance(it, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _boxes(axes: Any) -> Chart | None:
    for names, amounts, order in ((axes.xaxis, axes.yaxis, 1), (axes.yaxis, axes.xaxis, -1)):
        if boxes := list(_upright_boxes(axes, order)):
            label = _labeller(names)
            elements = [{"label": label(place), **box} for place, box in boxes]
            return {"type": "box_and_whisker", **_titles(names, amounts), "elements": elements}
    return None


def _upright_boxes(axes: Any, order: int) -> Iterator[tuple[float, Chart]]:
    """matplotlib keeps no record of a box plot, so a box is known by its two whiskers and its median.

    An order of -1 swaps x and y.
    """
    drawn = [(it.get_xydata()[:, ::order], it.get_linestyle() != "None") for it in axes.lines]
    strokes = [points for points, is_line in drawn if is_line and len(points) == 2]
    outlines = [points for points, is_line in drawn if is_line and len(points) in (5, 11)]
    outlines += [it.get_path().vertices[:, ::order] for it in axes.patches if isinstance(it, PathPatch)]
    # The mark of a mean is a single triangle, or comes just before its box's outliers.
    dots = [
        points
        for line, (points, is_line), (_, next_is_line) in zip(
            axes.lines, drawn, [*drawn[1:], (None, True)], strict=False
        )
        if not is_line and not (len(points) == 1 and (line.get_marker() == "^" or not next_is_line))
    ]
    for outline in outlines:
        (left, low), (right, high) = outline.min(axis=0), outline.max(axis=0)
        place = (left + right) / 2
        own = [it for it in strokes if math.isclose(it[:, 0].mean(), place, abs_tol=1e-9)]
        whiskers = [it[:, 1] for it in own if it[0, 0] == it[1, 0]]
        # The caps come first, and the median after them.
        across = [it[0, 1] for it in own if it[0, 0] != it[1, 0] and it[0, 1] == it[1, 1]]
        if len(whiskers) != 2 or not across:
            continue
        least, most = numpy.min(whiskers), numpy.max(whiskers)
        outliers = [
            y for points in dots for x, y in points if math.isclose(x, place) and not least <= y <= most
        ]
        median = across[2] if len(across) > 2 else across[0]
        figures = {"min": least, "first_quartile": low, "median": median, "third_quartile": high, "max": most}
        yield (
            place,
            {name: _number(it) for name, it in figures.items()} | {"outliers": list(map(_number, outliers))},
        )
