"""Secrets and config maps."""

from typing import Any

from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Invalid, parse
from apps.console.base import Context, Deletion, Editor
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Pairs, Switch, Text
from apps.console.forms.rows import MAX_ROWS, Row, Rows, RowsWidget
from apps.console.listing import ListPage
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.secrets.models import ConfigMap, KeyValues, Secret
from cubespec.secrets import NewConfigMap


class Secrets(ListPage):
    template, section, kinds = "console/secrets.html", "secrets", ("secret",)

    def context(self) -> Context:
        return super().context() | {"page": self.sliced(self.searched(Secret))}


class ConfigMaps(ListPage):
    template, section, kinds = "console/config_maps.html", "config-maps", ("configmap",)

    def context(self) -> Context:
        return super().context() | {"page": self.sliced(self.searched(ConfigMap))}


class Entries(Rows):
    columns = {"key": Text(_("Key"), required=True), "value": Text(_("Value"), lines=2, strip=False)}


class WithoutValues(RowsWidget):
    """A form that is shown again does not hold what was typed for a secret."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        return super().render(name, [{"key": it.get("key")} for it in value or ()], attrs, renderer)


class ConfigMapForm(Form):
    name = Text(_("Name"), required=True)
    project = project_field()
    values = Entries(_("Values"), _("A value that is not text is shown blank, and stays as it is."))
    labels = Pairs(_("Labels"), example="app=web")
    immutable = Switch(_("Its values can no longer be changed"))


class SecretForm(ConfigMapForm):
    values = Entries(
        _("Values"), _("They are never shown again. A key with no value keeps the one that it has.")
    )
    values.widget = WithoutValues(Entries.columns)


class EditValues(Editor):
    role = Role.MEMBER

    def shown(self) -> dict[str, str]:
        """The values that the form holds."""
        return {}

    def initial(self) -> Context:
        if not self.kwargs:
            return super().initial()
        shown = self.shown()
        rows = [{"key": key, "value": shown.get(key, "")} for key in sorted(self.row.sizes)]
        return self.form_class.showing(
            {"labels": self.row.labels, "immutable": self.row.immutable, "values": rows}
        )

    def _contents(self, rows: list[Row], known: KeyValues | None) -> dict[str, bytes]:
        """A value that was not edited stays byte for byte, though a browser rewrites line breaks."""
        if known and len(known.sizes) > MAX_ROWS:
            raise Invalid({"values": gettext("It has too many keys for this form. Apply a manifest.")})
        before, shown = (known.contents, self.shown()) if known else ({}, {})
        typed = {it["key"]: it.get("value", "") for it in rows}
        if len(typed) < len(rows):
            raise Invalid({"values": gettext("A key is there twice.")})
        parse(NewConfigMap, {"name": "any", "values": typed})
        kept = {key for key in before if typed.get(key) == shown.get(key, "").replace("\r\n", "\n")}
        if self.model is Secret and (
            blank := [key for key, it in typed.items() if not it and key not in kept]
        ):
            raise Invalid({"values": gettext("Give “%(key)s” a value.") % {"key": blank[0]}})
        return {key: before[key] if key in kept else it.encode() for key, it in typed.items()}

    def perform(self, form: Form) -> None:
        assert self.model
        known, rows = self.row if self.kwargs else None, form.cleaned_data.pop("values") or []
        request = form.as_request(
            NewConfigMap, **{"name": known.name, "annotations": known.annotations} if known else {}
        )
        values = binding_of(self.model).requested(self.actor, request, known)
        values["contents"] = self._contents(rows, known)
        if known:
            writing.update(self.actor, self.model, known.pk, values)
        else:
            writing.create(self.actor, self.model, values)


class EditSecret(EditValues):
    model, form_class, section = Secret, SecretForm, "secrets"
    title, new_title = _("Secret %(name)s"), _("New secret")


class EditConfigMap(EditValues):
    model, form_class, section = ConfigMap, ConfigMapForm, "config-maps"
    title, new_title = _("Config map %(name)s"), _("New config map")

    def shown(self) -> dict[str, str]:
        return {key: it for key, it in self.row.values.items() if "\0" not in it}


class DeleteSecret(Deletion):
    model, section, role = Secret, "secrets", Role.MEMBER
    title = _("Delete the secret %(name)s?")
    intro = _("Sandboxes that name it cannot start, and their network rules refuse requests.")


class DeleteConfigMap(Deletion):
    model, section, role = ConfigMap, "config-maps", Role.MEMBER
    title, intro = _("Delete the config map %(name)s?"), _("Sandboxes that name it cannot start.")


urls = [
    path("secrets/", Secrets.as_view(), name="secrets"),
    *EditSecret.urls("secrets", "secret", DeleteSecret),
    path("config-maps/", ConfigMaps.as_view(), name="config-maps"),
    *EditConfigMap.urls("config-maps", "config-map", DeleteConfigMap),
]
