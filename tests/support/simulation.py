"""Nodes that keep their own VMs, behind a network that the test controls.

They follow the rules of the node's reconciler, and learn all that they know from the real node routes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from django.test import Client
from django.utils import timezone

from apps.sandboxes.models import Blob
from cubespec.messages import Goal, Heartbeat, HeartbeatReply, Order, Outcome, Report, SavedState
from tests.support.fakes import fake_node, fake_state

CPU = 3000
CLIENT = Client()  # One for all, as each is slow to load the middleware.


@dataclass
class Message:
    """On its way. Only a report may outlast its node's silence: the others are on its connections."""

    node: "SimulatedNode"
    kind: str
    arrive: Callable[[], object] = field(repr=False)


@dataclass
class VM:
    order: Order
    report: Report | None = None
    wanted_pause: int | None = None
    pause_report: Report | None = None
    is_fenced: bool = False

    @property
    def ended(self):
        return self.report is not None and self.report.outcome is not Outcome.RUNNING

    @property
    def must_save(self):
        return self.wanted_pause not in (None, self.pause_report and self.pause_report.pause)

    @property
    def has_work(self):
        return not self.ended and not self.is_fenced and (self.report is None or self.must_save)

    @property
    def is_live(self):
        stands_saved = self.wanted_pause is not None and not self.must_save and not self.pause_report.message
        return self.report is not None and not (self.ended or self.is_fenced or stands_saved)

    def report_of(self, outcome, **details):
        return Report(generation=self.order.generation, outcome=outcome, **details)


def agree(wanted, vm):
    if wanted is None or vm is None:
        return vm is None and (wanted is None or wanted.goal is Goal.KEEP_LOGS)
    return wanted.generation == vm.order.generation and {
        Goal.START: vm.report is None,
        Goal.RUN: not vm.ended and vm.wanted_pause is None,
        Goal.KEEP_LOGS: vm.ended,
    }.get(wanted.goal, False)


class SimulatedNode:
    def __init__(self, name, in_flight, take_report, **facts):
        """`take_report(node, sandbox_id, report)` is called when one arrives, and calls `post_report`."""
        self.row = fake_node(name, cpu=CPU // 1000, max_starts=2, **facts)
        self.vms, self.is_silent, self.is_ready = {}, False, True
        self._in_flight, self._take_report = in_flight, take_report
        self._headers = {"Authorization": f"Bearer {self.row.token}"}
        self._fetching, self._dirty = {}, set()

    def __repr__(self):
        return self.row.name

    def _post(self, path, message):
        return CLIENT.post(
            f"/node/v1/{path}/", message.model_dump_json(), "application/json", headers=self._headers
        )

    def post_report(self, sandbox_id, report):
        return self._post(f"sandboxes/{sandbox_id}", report).status_code

    def send(self, kind, arrive, *arguments):
        if not self.is_silent:
            self._in_flight.append(Message(self, kind, partial(arrive, *arguments)))

    def _tell(self, sandbox_id, report):
        self.send("report", self._take_report, self, sandbox_id, report)

    def fall_silent(self):
        """Its VMs count as out of contact until the answer to a heartbeat lists them."""
        self.is_silent = True
        self._in_flight[:] = [it for it in self._in_flight if it.node is not self or it.kind == "report"]
        for vm in self.vms.values():
            vm.is_fenced = True

    def beat(self):
        if not self.is_silent:
            response = self._post("heartbeat", Heartbeat(ready=self.is_ready, usage={}, snapshots=[]))
            assert response.status_code == 200
            self.send("assignments", self._compare, HeartbeatReply.model_validate_json(response.content))

    def _compare(self, reply):
        wanted = {it.id: it for it in reply.assignments}
        for sandbox_id in sorted(wanted.keys() | self.vms.keys()):
            assignment, vm = wanted.get(sandbox_id), self.vms.get(sandbox_id)
            if vm and assignment and assignment.generation == vm.order.generation:
                vm.is_fenced &= assignment.goal is Goal.KEEP_LOGS
            if not agree(assignment, vm):
                self.nudge(sandbox_id)

    def nudge(self, sandbox_id):
        """One fetch at a time for each sandbox. One whose answer was lost has timed out."""
        awaited = self._fetching.get(sandbox_id)
        if any(it.kind == "order" and it.arrive.args[0] is awaited for it in self._in_flight):
            self._dirty.add(sandbox_id)
            return
        self._dirty.discard(sandbox_id)
        response = CLIENT.get(f"/node/v1/sandboxes/{sandbox_id}/", headers=self._headers)
        assert response.status_code in (200, 204)
        order = Order.model_validate_json(response.content) if response.status_code == 200 else None
        self._fetching[sandbox_id] = call = object()
        self.send("order", self._answered, call, sandbox_id, order)

    def _answered(self, call, sandbox_id, order):
        if self._fetching.get(sandbox_id) is call:
            del self._fetching[sandbox_id]
            if report := self._reconcile(sandbox_id, order):
                self._tell(sandbox_id, report)
            if sandbox_id in self._dirty:
                self.nudge(sandbox_id)

    def _reconcile(self, sandbox_id, order):
        vm = self.vms.get(sandbox_id)
        if vm and (not order or order.generation != vm.order.generation):
            del self.vms[sandbox_id]
            vm = None
        if order is None or agree(order, vm):
            return None
        if vm is None:
            return self._begin(order)
        if order.goal in (Goal.STOP, Goal.KEEP_LOGS):
            vm.report = vm.report_of(Outcome.STOPPED)
        if order.goal is Goal.START or vm.ended:
            return vm.report
        vm.wanted_pause = order.pause if order.goal is Goal.PAUSE else None
        return vm.pause_report if vm.wanted_pause is not None and not vm.must_save else None

    def _begin(self, order):
        vm = VM(order)
        if order.goal is Goal.STOP:
            return vm.report_of(Outcome.STOPPED)
        if order.goal is not Goal.START:
            reason = "NodeError" if order.spec.checkpoint_every else "VMStopped"
            return vm.report_of(Outcome.LOST, reason=reason, message="Its node no longer has it.")
        if sum(it.order.spec.requests["cpu"] for it in (vm, *self.vms.values()) if not it.ended) > CPU:
            return vm.report_of(Outcome.REFUSED, message="The node has too little cpu left.")
        self.vms[order.id] = vm
        return None

    def work(self, vm, failure=None):
        """Finish a VM's start or its save."""
        if vm.report is None:
            report = vm.report = vm.report_of(failure or Outcome.RUNNING)
        elif failure:
            report = vm.pause_report = vm.report_of(
                Outcome.PAUSE_FAILED, pause=vm.wanted_pause, message="No."
            )
        else:
            report = vm.pause_report = self._save(vm)
        self._tell(vm.order.id, report)

    def _save(self, vm):
        saved = SavedState(**fake_state(SimpleNamespace(pk=vm.order.id, pauses=vm.wanted_pause)))
        Blob.objects.filter(pk__in=saved.own_digests | saved.base.digests).update(used_at=timezone.now())
        return vm.report_of(Outcome.SAVED, pause=vm.wanted_pause, saved=saved)

    def end(self, vm, exit_code):
        vm.report = vm.report_of(Outcome.EXITED, reason="Exited", exit_code=exit_code)
        self._tell(vm.order.id, vm.report)
