"""A scheduler's explanation, made ready for `parts/explanation.html`."""

from typing import Any

from apps.console import bars, display_names

SCORE_ORDER = list(display_names.SCORES)


def presented(explanation: dict[str, Any]) -> dict[str, Any]:
    leaders = explanation["leaders"]
    scored = {name for it in leaders for name, points in it["scores"].items() if points}
    order = SCORE_ORDER + sorted(scored - set(SCORE_ORDER))
    legend: list[dict[str, Any]] = [
        {
            "name": name,
            "meaning": display_names.SCORES.get(name, ""),
            "look": bars.colour(number),
            "points": [it["scores"].get(name, 0) for it in leaders],
        }
        for number, name in enumerate(it for it in order if it in scored)
    ]
    best = max((it["total"] for it in leaders), default=0)

    def bar(scores: dict[str, int]) -> str:
        parts = [(it["name"], scores.get(it["name"], 0), it["look"]) for it in legend]
        return bars.stacked(
            [bars.Segment("", points, look, f"{name}: {points}") for name, points, look in parts], best
        )

    funnel = [
        step
        | {
            "label": display_names.FILTERS.get(step["filter"], step["filter"]),
            "reasons": list(step["reasons"].items()),
        }
        for step in explanation["funnel"]
    ]
    return explanation | {
        "funnel": funnel,
        "leaders": [it | {"bar": bar(it["scores"])} for it in leaders],
        "legend": legend,
        "unlisted_victims": explanation["victimCount"] - len(explanation["victims"]),
    }
