"""Fields that turn what people type into what the API takes. `shown` goes the other way."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.text import format_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from apps.console.server_texts import translated
from cubespec.durations import format_duration, parse_duration
from cubespec.export import as_yaml
from cubespec.labels import parse_selector
from cubespec.manifests import ManifestError
from cubespec.manifests.field import Field as YamlNode
from cubespec.manifests.tree import parse as parse_yaml
from cubespec.placement.selectors import NodeSelectorTerm
from cubespec.resources import is_bytes, parse_resources

CODE = {"spellcheck": "false", "autocapitalize": "none", "autocomplete": "off"}
MOST_LIKELY_GIBIBYTES = 128


class Text(forms.CharField):
    """Optional unless it says otherwise, since the API knows the defaults."""

    lines = 0

    def __init__(
        self,
        label: Any = "",
        help_text: Any = "",
        *,
        example: str = "",
        offers: str = "",
        lines: int = 0,
        **options: Any,
    ) -> None:
        """`offers` is the id of a list of suggestions."""
        attributes = (
            CODE | ({"placeholder": example} if example else {}) | ({"list": offers} if offers else {})
        )
        lines = lines or self.lines
        widget = forms.Textarea(attributes | {"rows": lines}) if lines else forms.TextInput(attributes)
        options = {"required": False, "widget": widget} | options
        super().__init__(label=label, help_text=help_text, **options)

    def clean(self, value: Any) -> Any:
        text = super().clean(value).replace("\r\n", "\n")
        try:
            return self.read(text) if text else None
        except (ValueError, ManifestError) as error:
            raise forms.ValidationError(translated(str(error))) from None

    def read(self, text: str) -> Any:
        return text

    def shown(self, value: Any) -> str:
        return str(value)


class Quantity(Text):
    def __init__(self, resource: str, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._resource = resource

    def read(self, text: str) -> Any:
        try:
            parse_resources({self._resource: text}, new_sandbox=True)
        except ValueError as error:
            raise ValueError(str(error).removeprefix(f"{self._resource}: ")) from None
        if is_bytes(self._resource) and re.fullmatch(r"[1-9][0-9]{0,5}(\.[0-9]+)?", text):
            advice = (
                _("That is %(number)s bytes; did you mean %(number)sMi?")
                if float(text) > MOST_LIKELY_GIBIBYTES
                else _("That is %(number)s bytes; did you mean %(number)sMi or %(number)sGi?")
            )
            raise ValueError(advice % {"number": text})
        return text


class Duration(Text):
    def read(self, text: str) -> Any:
        return int(seconds) if (seconds := parse_duration(text)).is_integer() else seconds

    def shown(self, value: Any) -> str:
        return format_duration(value)

    def in_its_units(self, problem: str) -> str:
        """The API's bounds are in seconds."""
        return re.sub(r"(?<= )[0-9]{2,12}$", lambda it: format_duration(int(it[0])), problem)


class Share(Text):
    """A count, or a share such as 25%."""

    def read(self, text: str) -> Any:
        return int(text) if text.isdecimal() and len(text) < 19 else text


class Command(Text):
    def __init__(self, label: Any = "", help_text: Any = "", **options: Any) -> None:
        no_shell = gettext_lazy("No shell reads it: for pipes or variables, write sh -c '…'.")
        super().__init__(label, format_lazy("{} {}", help_text, no_shell), **options)

    def read(self, text: str) -> Any:
        return shlex.split(text)

    def shown(self, value: Any) -> str:
        return shlex.join(value)


class Words(Text):
    def read(self, text: str) -> Any:
        return text.replace(",", " ").split()

    def shown(self, value: Any) -> str:
        return " ".join(value)


class Lines(Text):
    lines = 3

    def read(self, text: str) -> Any:
        return [line.strip() for line in text.split("\n") if line.strip()]

    def shown(self, value: Any) -> str:
        return "\n".join(value)


class Pairs(Lines):
    lines = 2

    def read(self, text: str) -> Any:
        pairs = {}
        for line in super().read(text):
            key, equals, value = line.partition("=")
            if not equals:
                raise ValueError(_("Write KEY=VALUE on each line, not “%(line)s”.") % {"line": line[:80]})
            if key.strip() in pairs:
                raise ValueError(_("“%(key)s” is there twice.") % {"key": key[:80]})
            pairs[key.strip()] = value.strip()
        return pairs

    def shown(self, value: Any) -> str:
        return "\n".join(f"{key}={text}" for key, text in value.items())


class Counts(Pairs):
    def read(self, text: str) -> Any:
        return {name: Share().read(count) for name, count in super().read(text).items()}


class Selector(Text):
    """`app=web,tier in (a,b)` as Kubernetes' structure. Those for nodes have only expressions."""

    def read(self, text: str) -> Any:
        labels: dict[str, str] = {}
        expressions = []
        for key, operator, values in parse_selector(text):
            if operator == "In" and len(values) == 1 and key not in labels:
                labels[key] = values[0]
            else:
                expressions.append({"key": key, "operator": operator, "values": list(values)})
        return {"matchLabels": labels, "matchExpressions": expressions}

    def shown(self, value: Any) -> str:
        term = NodeSelectorTerm.model_validate({"matchExpressions": as_expressions(value)})
        return ",".join(str(it.requirement()) for it in term.match_expressions)


def as_expressions(selector: Mapping[str, Any]) -> list[Any]:
    labels = selector.get("matchLabels", {}).items()
    return [
        *({"key": key, "operator": "In", "values": [it]} for key, it in labels),
        *selector.get("matchExpressions", ()),
    ]


class Code(Text):
    """The page numbers its lines, and goes to the one that an error names."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.widget.attrs |= {"data-numbered": True, "wrap": "off"}


class Structure(Code):
    """One of Kubernetes' structures, in YAML."""

    lines = 4

    def __init__(self, shape: Any, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._shape = shape

    def read(self, text: str) -> Any:
        documents = [YamlNode(it, "YAML", 1, "", []) for it in parse_yaml(text, "YAML")]
        if len(documents) > 1:
            raise ValueError(_("Give one YAML document."))
        return documents[0].model(self._shape) if documents else None

    def shown(self, value: Any) -> str:
        return as_yaml(value)


class Number(forms.IntegerField):
    def __init__(self, label: Any = "", help_text: Any = "", *, example: str = "", **options: Any) -> None:
        options.setdefault("required", False)
        widget = forms.NumberInput({"placeholder": example} if example else {})
        super().__init__(label=label, help_text=help_text, widget=widget, **options)


class Choice(forms.ChoiceField):
    def __init__(self, label: Any = "", help_text: Any = "", **options: Any) -> None:
        options = {"required": False} | options
        super().__init__(label=label, help_text=help_text, **options)


class Switch(forms.BooleanField):
    def __init__(self, label: Any, help_text: Any = "", **options: Any) -> None:
        super().__init__(label=label, help_text=help_text, required=False, **options)


class Password(Text):
    def __init__(
        self, label: Any, help_text: Any = "", *, purpose: str = "new-password", **options: Any
    ) -> None:
        super().__init__(
            label, help_text, strip=False, widget=forms.PasswordInput({"autocomplete": purpose}), **options
        )


class UploadWidget(forms.TextInput):
    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        return render_to_string(
            "console/parts/upload.html", {"input": super().render(name, value, attrs, renderer)}
        )


class Upload(Text):
    """The digest of a file, which the page sends to `uploads/` when it is chosen."""

    def __init__(self, label: Any, help_text: Any = "") -> None:
        super().__init__(label, help_text, widget=UploadWidget(CODE | {"placeholder": "SHA-256"}))
