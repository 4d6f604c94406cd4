"""Lists that are edited as rows, such as taints and affinity rules."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.console.display_names import choices
from apps.console.forms.fields import Choice, Duration, Number, Selector, Text, Upload, Words, as_expressions
from cubespec.labels import HOSTNAME

MAX_ROWS = 256
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Row = dict[str, Any]


def stated(row: Row) -> Row:
    return {name: value for name, value in row.items() if value not in (None, "", [])}


class RowsWidget(forms.Widget):
    use_fieldset = True

    def __init__(self, columns: dict[str, forms.Field]) -> None:
        super().__init__()
        self.columns = columns

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[Row]:
        cells = [data.getlist(f"{name}.{column}")[:MAX_ROWS] for column in self.columns]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*cells, strict=False)]

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        def cells(row: Row) -> list[tuple[Any, str]]:
            return [
                (it.label, it.widget.render(f"{name}.{column}", row.get(column)))
                for column, it in self.columns.items()
            ]

        return render_to_string(
            "console/parts/rows.html", {"rows": map(cells, value or ()), "blank": cells({}), "name": name}
        )


class Rows(forms.Field):
    """A row in which nothing was typed is dropped."""

    columns: dict[str, forms.Field]

    def __init__(self, label: Any, help_text: Any = "") -> None:
        super().__init__(label=label, help_text=help_text, required=False, widget=RowsWidget(self.columns))

    def clean(self, value: Any) -> Any:
        rows = []
        for number, typed in enumerate(value or (), 1):
            if any(
                typed.get(name) for name, it in self.columns.items() if not isinstance(it, Choice)
            ) or self.keeps(typed):
                rows.append(
                    stated(
                        {name: self._cell(number, it, typed.get(name)) for name, it in self.columns.items()}
                    )
                )
        return self.read(rows) if rows else None

    def _cell(self, number: int, column: forms.Field, typed: Any) -> Any:
        try:
            return column.clean(typed)
        except forms.ValidationError as error:
            where = gettext("Row %(number)d, %(column)s:") % {"number": number, "column": column.label}
            raise forms.ValidationError(f"{where} {' '.join(error.messages)}") from None

    def place_of(self, path: str) -> str:
        """The row and the column that a path of the API's leads to, as far as it says."""
        steps = path.split(".")
        label = next((self.columns[it].label for it in reversed(steps) if it in self.columns), "")
        row = gettext("Row %(number)d") % {"number": int(steps[0]) + 1} if steps[0].isdecimal() else ""
        return ", ".join(map(str, filter(None, [row, label])))

    def keeps(self, typed: Row) -> bool:
        return False

    def read(self, rows: list[Row]) -> Any:
        return rows

    def flattened(self, value: Any) -> Iterator[Row]:
        yield from value

    def shown(self, value: Any) -> list[Row]:
        return [
            {name: getattr(it, "shown", str)(row[name]) for name, it in self.columns.items() if name in row}
            for row in map(stated, self.flattened(value))
        ]


class Taints(Rows):
    columns = {
        "key": Text(_("Key"), example="dedicated", required=True),
        "value": Text(_("Value")),
        "effect": Choice(_("Effect"), choices=choices(*EFFECTS)),
    }


class Tolerations(Rows):
    columns = {
        "key": Text(_("Key"), example="dedicated"),
        "operator": Choice(_("Matches"), choices=[("", _("This value")), ("Exists", _("Any value"))]),
        "value": Text(_("Value")),
        "effect": Choice(_("Effect"), choices=[("", _("Any")), *choices(*EFFECTS)]),
        "tolerationSeconds": Duration(_("For at most"), example="5m"),
    }

    def keeps(self, typed: Row) -> bool:
        return typed.get("operator") == "Exists"


class Spread(Rows):
    columns = {
        "labelSelector": Selector(_("Sandboxes with"), example="app=web", required=True),
        "topologyKey": Text(_("Topology key"), example=HOSTNAME, offers="topology-keys"),
        "maxSkew": Number(_("Skew"), example="1"),
        "minDomains": Number(_("Least domains")),
        "whenUnsatisfiable": Choice(
            _("Strength"), choices=[("DoNotSchedule", _("Required")), ("ScheduleAnyway", _("Preferred"))]
        ),
    }

    def read(self, rows: list[Row]) -> Any:
        return [{"topologyKey": HOSTNAME, "maxSkew": 1} | row for row in rows]


class HostPorts(Rows):
    columns = {
        "hostPort": Number(_("On the node"), required=True),
        "containerPort": Number(_("In the sandbox"), required=True),
        "protocol": Choice(_("Protocol"), choices=[("", "TCP"), ("UDP", "UDP")]),
        "hostIP": Text(_("Address"), example="0.0.0.0"),
    }


class Mounts(Rows):
    columns = {
        "path": Text(_("Path"), example="/data", required=True),
        "volume": Text(_("Volume"), offers="volumes"),
        "sub_path": Text(_("Folder in it")),
        "read_only": Choice(_("Mode"), choices=[("", _("Read and write")), ("True", _("Read"))]),
    }


class Files(Rows):
    columns = {
        "path": Text(_("Path"), example="/etc/motd", required=True),
        "content": Text(_("Content"), lines=1, strip=False),
        "upload": Upload(_("Or an upload")),
        "mode": Text(_("Mode"), example="644"),
    }


class Sources(Rows):
    """A row says what kind of thing it takes from in one column, and which in the next."""

    KINDS = [
        ("secret", _("Secret")),
        ("configMap", _("Config map")),
        ("field", _("Field")),
        ("resource", _("Resource")),
    ]
    OPTIONAL = Choice(_("If it is missing"), choices=[("", _("Wait")), ("True", _("Start without it"))])

    def read(self, rows: list[Row]) -> Any:
        return [{row.pop("kind"): row.pop("source"), **row} for row in rows]

    def flattened(self, value: Any) -> Iterator[Row]:
        for row in value:
            yield from (
                row | {"kind": kind, "source": row[kind]} for kind, _label in self.KINDS if kind in row
            )


class Variables(Sources):
    columns = {
        "kind": Choice(_("From"), choices=Sources.KINDS, required=True),
        "source": Text(_("Name"), example="database", required=True),
        "key": Text(_("Key")),
        "name": Text(_("Variable")),
        "optional": Sources.OPTIONAL,
    }


class SourceFiles(Sources):
    columns = {
        "path": Text(_("Folder"), example="/etc/app", required=True),
        **Variables.columns,
        "name": Text(_("File")),
    }


class HeaderRules(Rows):
    columns = {
        "host": Text(_("Host"), example="api.example.org", required=True),
        "port": Number(_("Port"), example="443"),
        "header": Text(_("Header"), example="Authorization", required=True),
        "value": Text(_("Value"), example="Bearer ${secret:NAME}"),
    }

    def read(self, rows: list[Row]) -> Any:
        rules: dict[tuple[str, int], Row] = {}
        for row in rows:
            rules.setdefault((row["host"], row.get("port", 443)), {})[row["header"]] = row.get("value", "")
        return [{"host": host, "port": port, "headers": it} for (host, port), it in rules.items()]

    def flattened(self, value: Any) -> Iterator[Row]:
        for rule in value:
            yield from (rule | {"header": name, "value": it} for name, it in rule["headers"].items())


class Affinities(Rows):
    """All three kinds. A rule with a weight is preferred, and any other required."""

    columns = {
        "kind": Choice(
            _("Rule"),
            choices=[
                ("nodeAffinity", _("On nodes with")),
                ("podAffinity", _("Near sandboxes with")),
                ("podAntiAffinity", _("Away from sandboxes with")),
            ],
            required=True,
        ),
        "labelSelector": Selector(_("Labels"), example="app=web", required=True),
        "topologyKey": Text(_("Topology key"), example=HOSTNAME, offers="topology-keys"),
        "namespaces": Words(_("In projects")),
        "weight": Number(_("Weight")),
    }

    def read(self, rows: list[Row]) -> Any:
        affinity: dict[str, Any] = {}
        term: dict[str, Any]
        for row in rows:
            rules, weight = affinity.setdefault(kind := row.pop("kind"), {}), row.pop("weight", None)
            if kind == "nodeAffinity":
                term, name = {"matchExpressions": as_expressions(row["labelSelector"])}, "preference"
            else:
                term, name = {"topologyKey": HOSTNAME} | row, "podAffinityTerm"
            if weight is not None:
                rules.setdefault(PREFERRED, []).append({"weight": weight, name: term})
            elif kind == "nodeAffinity":
                rules.setdefault(REQUIRED, {"nodeSelectorTerms": []})["nodeSelectorTerms"].append(term)
            else:
                rules.setdefault(REQUIRED, []).append(term)
        return affinity

    def flattened(self, value: Any) -> Iterator[Row]:
        for kind, rules in value.items():
            required = rules.get(REQUIRED, ())
            terms = [
                (it, None)
                for it in (required["nodeSelectorTerms"] if isinstance(required, dict) else required)
            ]
            terms += [
                (it.get("podAffinityTerm") or it.get("preference", {}), it["weight"])
                for it in rules.get(PREFERRED, ())
            ]
            for term, weight in terms:
                yield ({"labelSelector": term} if kind == "nodeAffinity" else term) | {
                    "kind": kind,
                    "weight": weight,
                }
