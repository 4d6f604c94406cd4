"""Webhooks, and their deliveries."""

from typing import Any

from django import forms
from django.db.models import OuterRef, Subquery
from django.http import HttpResponse
from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Missing
from apps.console.base import Context, Deletion, Editor, FormView
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Pairs, Switch, Text
from apps.console.listing import ListPage
from apps.webhooks import actions
from apps.webhooks.models import Delivery, Webhook
from cubespec.kinds.webhook import EVENTS


class Webhooks(ListPage):
    template, section, kinds = "console/webhooks.html", "webhooks", ("webhook", "delivery")

    def context(self) -> Context:
        rows = self.in_project(self.visible(Webhook)).filter(name__icontains=self.asked("q"))
        last = Subquery(Delivery.objects.filter(webhook=OuterRef("pk")).values("state")[:1])
        return super().context() | {"page": self.sliced(rows.annotate(last_state=last))}


class WebhookPage(ListPage):
    model, template, section, kinds = Webhook, "console/webhook.html", "webhooks", ("webhook", "delivery")
    size = 25

    def context(self) -> Context:
        rows = self.row.deliveries.all()
        rows = rows.filter(state=Delivery.State.FAILED) if self.asked("failed") else rows
        return super().context() | {"webhook": self.row, "page": self.sliced(rows)}


class Events(forms.MultipleChoiceField):
    widget = forms.CheckboxSelectMultiple({"class": "choices"})


class WebhookForm(Form):
    name = Text(_("Name"), required=True)
    project = project_field()
    url = Text(_("URL"), example="https://example.org/hook", required=True)
    selector = Pairs(_("Only for objects with"), example="team=research")
    events = Events(label=_("Events"), choices=[(it, it) for it in EVENTS], initial=list(EVENTS[:2]))
    paused = Switch(_("Paused: its deliveries wait"))


class EditWebhook(Editor):
    model, form_class, section, role = Webhook, WebhookForm, "webhooks", Role.MEMBER
    title, new_title = _("Webhook %(name)s"), _("New webhook")


class OfAWebhook(FormView):
    model, section, role = Webhook, "webhooks", Role.MEMBER


class SecretForm(Form):
    renew = Switch(_("Make a new one"), _("Deliveries are also signed with the old one for a day."))


class Secret(OfAWebhook):
    form_class, title, button = SecretForm, _("The secret of %(name)s"), _("Show")

    def perform(self, form: Form) -> HttpResponse:
        get = actions.renew_secret if form.cleaned_data["renew"] else actions.reveal_secret
        return self.show(None, "console/webhook_secret.html", secret=get(self.actor, self.row))


class SendTest(OfAWebhook):
    title, button, done = _("Send %(name)s a test?"), _("Send"), _("The delivery is queued.")

    def perform(self, form: Form) -> None:
        actions.send_test(self.actor, self.row)


class SendAgain(OfAWebhook):
    title, button, done = _("Send the delivery again?"), _("Send"), _("The delivery is queued.")

    def setup(self, *args: Any, delivery: int, **kwargs: Any) -> None:
        super().setup(*args, **kwargs)
        self._delivery = delivery

    def perform(self, form: Form) -> None:
        if not (delivery := self.row.deliveries.filter(pk=self._delivery).first()):
            raise Missing(gettext("The delivery is no longer kept."))
        actions.send_again(self.actor, delivery)


class DeleteWebhook(Deletion):
    model, section, role, leads_to = Webhook, "webhooks", Role.MEMBER, "webhooks"
    title, intro = _("Delete the webhook %(name)s?"), _("Deliveries that still wait are not sent.")


urls = [
    path("webhooks/", Webhooks.as_view(), name="webhooks"),
    path("webhooks/<int:pk>/", WebhookPage.as_view(), name="webhook"),
    path("webhooks/<int:pk>/secret/", Secret.as_view(), name="webhook-secret"),
    path("webhooks/<int:pk>/test/", SendTest.as_view(), name="webhook-test"),
    path("webhooks/<int:pk>/deliveries/<int:delivery>/", SendAgain.as_view(), name="webhook-resend"),
    *EditWebhook.urls("webhooks", "webhook", DeleteWebhook),
]
