"""Label selectors and periods as database queries."""

from typing import Any

import django_filters
from django.db.models import BigIntegerField, BooleanField, Case, F, Func, Q, QuerySet, TextField, When
from django.db.models.functions import Cast

from apps.common.errors import TooLarge, refusal_of
from cubespec.labels import parse_selector
from cubespec.moments import EXAMPLES, parse_moment

MAX_REQUIREMENTS = 64


class LabelValue(Func):
    """A label's text, or NULL. Django's own key lookups take "1" for an index and "true" for a boolean."""

    output_field = TextField()

    def __init__(self, key: str) -> None:
        super().__init__(F("labels"))
        self.key = key

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        column, parameters = compiler.compile(self.source_expressions[0])
        if connection.vendor == "sqlite":
            return f"JSON_EXTRACT({column}, %s)", (*parameters, f'$."{self.key}"')
        return f"({column} ->> %s::text)", (*parameters, self.key)


class HasEntry(Func):
    """Whether a JSON object of texts has this key with this value. The key may hold any character."""

    output_field = BooleanField()

    def __init__(self, field: str, key: str, value: str) -> None:
        super().__init__(F(field))
        self.entry = key, value

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        column, parameters = compiler.compile(self.source_expressions[0])
        if connection.vendor == "sqlite":
            statement = f"EXISTS (SELECT 1 FROM JSON_EACH({column}) WHERE key = %s AND value = %s)"
        else:
            statement = f"(({column} ->> %s::text) = %s::text)"
        return statement, (*parameters, *self.entry)


class SelectorFilter(django_filters.CharFilter):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(label="A label selector, as in `app=web,tier in (a,b),!canary`.")

    def filter(self, rows: QuerySet[Any], value: str) -> QuerySet[Any]:
        try:
            requirements = parse_selector(value or "")
        except ValueError as error:
            raise refusal_of("selector", error) from None
        if len(requirements) > MAX_REQUIREMENTS:
            raise TooLarge({"selector": f"at most {MAX_REQUIREMENTS} conditions are allowed"})
        for number, (key, operator, values) in enumerate(requirements):
            label = f"label_{number}"
            rows = rows.alias(**{label: LabelValue(key)})
            absent, listed = Q(**{f"{label}__isnull": True}), Q(**{f"{label}__in": values})
            if operator in ("Gt", "Lt"):
                numeric = When(Q(**{f"{label}__regex": r"^[0-9]{1,18}$"}), Cast(label, BigIntegerField()))
                rows = rows.alias(**{f"{label}_number": Case(numeric)})
                rows = rows.filter(**{f"{label}_number__{operator.lower()}": int(values[0])})
            else:
                choices = {"In": listed, "NotIn": absent | ~listed, "Exists": ~absent, "DoesNotExist": absent}
                rows = rows.filter(choices[operator])
        return rows


class MomentFilter(django_filters.CharFilter):  # type: ignore[misc]
    def filter(self, rows: QuerySet[Any], value: str) -> QuerySet[Any]:
        try:
            return (
                rows.filter(**{f"{self.field_name}__{self.lookup_expr}": parse_moment(value)})
                if value
                else rows
            )
        except ValueError as error:
            raise refusal_of("since" if self.lookup_expr == "gte" else "until", error) from None


def period_of(column: str, verb: str) -> tuple[MomentFilter, MomentFilter]:
    """The filters `since` and `until`."""
    return (
        MomentFilter(column, lookup_expr="gte", label=f"{verb} then or later: {EXAMPLES}."),
        MomentFilter(column, lookup_expr="lt", label=f"{verb} before then."),
    )
