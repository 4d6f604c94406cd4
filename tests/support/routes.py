"""Every route of the URL configuration, so that a new one is tested without being listed."""

import re
from dataclasses import dataclass

from django.urls import get_resolver

PARAMETER = re.compile(r"\(\?P<(\w+)>.*?\)(?=/|\$|$)|<(?:\w+:)?(\w+)>")


@dataclass(frozen=True)
class Route:
    shape: str  # Such as /nodes/{name}/.
    callback: object

    @property
    def view(self):
        return getattr(self.callback, "view_class", None) or getattr(self.callback, "cls", None)

    @property
    def methods(self):
        if actions := getattr(self.callback, "actions", None):
            return [it for it in actions if it != "head"]
        if self.view is None:
            return ["get"]
        offered = ("get", "post", "put", "patch", "delete")
        return [it for it in offered if it in self.view.http_method_names and hasattr(self.view, it)]

    def filled(self, value_of):
        return re.sub(r"\{(\w+)\}", lambda match: str(value_of(match[1])), self.shape)


def every_route(patterns=None, prefix="/"):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        text = PARAMETER.sub(lambda match: f"{{{match[1] or match[2]}}}", str(pattern.pattern)).strip("^$")
        if hasattr(pattern, "url_patterns"):
            yield from every_route(pattern.url_patterns, prefix + text)
        else:
            yield Route(prefix + text, pattern.callback)
