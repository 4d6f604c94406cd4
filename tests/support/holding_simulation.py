"""Simulated nodes that also hold layered states, upload them late, take checkpoints and can be wiped."""

import hashlib
import itertools
from dataclasses import dataclass

from django.core.files.uploadedfile import SimpleUploadedFile

from apps.sandboxes.actions import blobs, held_states, stored_states
from apps.sandboxes.models import HeldState
from cubespec import messages
from cubespec.messages import Goal, Outcome, UploadEnd
from cubespec.platforms import Support
from tests.support.simulation import VM, SimulatedNode

CPU_MODEL = {"model": "qemu64", "vendor": "", "features": []}
PLATFORM = {"accelerator": "tcg", "qemu": "QEMU 7.2", "shape": 3, "cpu": CPU_MODEL}
SUPPORT = Support(accelerator="tcg", qemu="QEMU 7.2", shapes=(3,), vendor="", features=(), models=())
BASE = ("image", "memory", "disk")
MOST_LAYERS = 3


def digest_of(content):
    return hashlib.sha256(content.encode()).hexdigest()


@dataclass
class Save:
    """Later saves have higher numbers. Each has the layers of the one before, up to a limit."""

    number: int
    sandbox_id: str
    layers: list[str]
    is_uploading: bool = False

    @property
    def name(self):
        return f"state{self.number}"

    @property
    def contents(self):
        return [*BASE, self.name, *self.layers]

    @property
    def stored(self):
        parts = {"base": {it: digest_of(it) for it in BASE}, "machine": digest_of(self.name)}
        layers = {"memory_layers": list(map(digest_of, self.layers)), "disk_layers": []}
        return messages.LayeredState(format=3, cpus=1, platform=PLATFORM, **parts, **layers)

    def send_parts(self, sandbox):
        linked = set(sandbox.blobs.values_list("pk", flat=True))
        missing = blobs.missing_among(list(map(digest_of, self.contents)), linked)
        for content in self.contents:
            if (digest := digest_of(content)) in missing:
                blobs.store(digest, SimpleUploadedFile("part", content.encode()))
            if content not in BASE:
                stored_states.link_part(sandbox, digest)


class Saves:
    """All that any node has made."""

    def __init__(self):
        self._numbers, self._known = itertools.count(1), {}

    def make(self, vm):
        number = next(self._numbers)
        vm.layers = [*vm.layers[1 - MOST_LAYERS :], f"layer {number}"]
        save = Save(number, vm.order.id, vm.layers)
        self._known[save.name] = self._known[digest_of(save.name)] = save
        return save

    def named_in(self, column):
        """By a sandbox's `saved_state` or `checkpoint`."""
        return self._known[column.get("held") or column["state"]["machine"]] if column else None

    def ordered_by(self, order):
        return self._known[order.held or order.saved.machine] if order.has_state else None


class HoldingNode(SimulatedNode):
    def __init__(self, name, in_flight, take_report, saves):
        super().__init__(name, in_flight, take_report, support=SUPPORT)
        self._saves, self.held = saves, {}

    def wipe(self):
        self.fall_silent()
        self.vms.clear()
        self.held.clear()

    def _compare(self, reply):
        super()._compare(reply)
        for name in set(reply.held) - self.held.keys():
            self._post(f"held/{name}", UploadEnd())

    def _reconcile(self, sandbox_id, order):
        report = super()._reconcile(sandbox_id, order)
        if order and (vm := self.vms.get(sandbox_id)):
            vm.asked = order
        return report

    def _begin(self, order):
        if order.goal is Goal.START and order.held and order.held not in self.held:
            return VM(order).report_of(Outcome.REFUSED, message="It no longer holds that state.")
        report = super()._begin(order)
        if vm := self.vms.get(order.id):
            vm.layers = save.layers if (save := self._saves.ordered_by(order)) else []
        return report

    def _hold(self, vm):
        save = self._saves.make(vm)
        self.held[save.name] = save
        return messages.HeldState(name=save.name, bytes=1, platform=PLATFORM)

    def _save(self, vm):
        if vm.asked.uploads_behind or vm.asked.keeps_running:
            return vm.report_of(Outcome.SAVED, pause=vm.wanted_pause, held=self._hold(vm))
        if (
            not (sandbox := self.row.sandboxes.filter(pk=vm.order.id, state="Pausing").first())
            or sandbox.is_saved
        ):
            return vm.report_of(Outcome.PAUSE_FAILED, pause=vm.wanted_pause, message="It is refused.")
        (save := self._saves.make(vm)).send_parts(sandbox)
        return vm.report_of(Outcome.SAVED, pause=vm.wanted_pause, saved=save.stored)

    def checkpoint(self, vm):
        self._tell(vm.order.id, vm.report_of(Outcome.CHECKPOINTED, held=self._hold(vm)))

    def go_idle(self, vm):
        self._tell(vm.order.id, vm.report_of(Outcome.RUNNING, is_idle=True))

    def uploads(self):
        """Each sandbox's oldest state, once the control plane has heard of it or never will."""
        told = [it.arrive.args[2] for it in self._in_flight if it.node is self and it.kind == "report"]
        known = set(HeldState.objects.values_list("pk", flat=True))
        waiting = [
            it.pause_report for it in self.vms.values() if it.wanted_pause is not None and not it.ended
        ]
        unheard = {it.held.name for it in told if it.held}
        unheard |= {it.held.name for it in waiting if it and it.held} - known
        oldest = {it.sandbox_id: it for it in reversed(self.held.values())}
        return [] if self.is_silent else [it for it in oldest.values() if it.name not in unheard]

    def upload(self, save):
        """It takes two steps, between which anything may happen."""
        try:
            sandbox = held_states.sandbox_of(self.row, save.name)
        except held_states.Unwanted:
            del self.held[save.name]
            return
        if save.is_uploading:
            answer = self._post(f"held/{save.name}", UploadEnd(state=save.stored))
            assert answer.status_code == 204, answer.text
            del self.held[save.name]
        else:
            held_states.begin_upload(self.row, save.name, set(map(digest_of, save.contents)))
            save.send_parts(sandbox)
            save.is_uploading = True
