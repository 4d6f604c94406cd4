from django.urls import path

from apps.console.base import Context
from apps.console.listing import ListPage
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State

QUEUE_ORDER = ("-priority", "created_at")


class Queue(ListPage):
    template, section, kinds = "console/queue.html", "queue", ("sandbox",)
    size = 25

    def context(self) -> Context:
        waiting = self.in_project(self.visible(Sandbox)).filter(state=State.PENDING)
        return super().context() | {"page": self.sliced(waiting.order_by(*QUEUE_ORDER))}


urls = [path("queue/", Queue.as_view(), name="queue")]
