"""Random work against the real actions, with nodes whose messages are lost, doubled and reordered.

STATE_MACHINE_RUNS=200 makes a longer run, and STATE_MACHINE_SEED another one.
"""

import contextlib
import logging
import os
import random
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from unittest import mock

from django.db import transaction
from django.utils import timezone
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Missing
from apps.nodes.actions import drain_node
from apps.sandboxes.actions import pausing, snapshots
from apps.sandboxes.actions.blobs import prune_blobs
from apps.sandboxes.actions.deadlines import enforce_deadlines
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import FINISHED, HOLDING_ROOM
from apps.scheduling import engine, passes
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.actions.evictions import enforce_taints, watch_nodes
from apps.scheduling.models import BindingLock
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from apps.scheduling.workloads import as_workload
from cubespec.messages import Outcome, SavedState
from tests.control.conftest import settle
from tests.control.test_queue import apart_from
from tests.support.fakes import change_node, delete, priority_class, submit
from tests.support.simulation import CPU, SimulatedNode

RUNS = int(os.environ.get("STATE_MACHINE_RUNS", 6))
SEED = int(os.environ.get("STATE_MACHINE_SEED", 0))
SOLO = {"labels": {"app": "solo"}, "affinity": apart_from("solo")}
TRANSIENT = ("Starting", "Restarting", "Pausing", "Terminating")

picks = st.integers(0, 59)
# After most rules the cluster goes on for some steps, in an order and with faults that come from this seed.
aftermaths = st.tuples(st.sampled_from([12, 0, 3, 6, 24]), st.integers(0, 999))
wishes = st.fixed_dictionaries(
    {
        "cpu": st.sampled_from([1, 2, 1, 3]),
        "priority_class": st.sampled_from(["p1", "p0", "p2"]),
        "on_eviction": st.sampled_from(["Pause", "Pause", "Terminate"]),
        "restart_policy": st.sampled_from(["Never", "Always", "OnFailure"]),
        "extra": st.sampled_from([{}, {}, SOLO, {"lifetime": 400}, {"lifetime": 400, "on_expiry": "Pause"}]),
    }
)


def one_of(items, pick):
    """A list of one, or of none."""
    return [items[pick % len(items)]] if (items := list(items)) else []


class Clock:
    """In the place of `datetime`, where Django asks for the time."""

    def __init__(self):
        self.time = datetime(2030, 1, 1, tzinfo=UTC)

    def now(self, tz):
        self.time += timedelta(microseconds=1)
        return self.time


class Cluster(RuleBasedStateMachine):
    def __init__(self, seen):
        super().__init__()
        self.seen, self.clock, self.in_flight, self.nodes = seen, Clock(), [], []
        self.acknowledged = {}  # The state that each sandbox must keep.
        self.held = contextlib.ExitStack()
        self.held.enter_context(transaction.atomic())
        self.held.callback(transaction.set_rollback, True)
        for name, replacement in {
            "django.utils.timezone.datetime": self.clock,
            "secrets.choice": random.Random(0).choice,  # Rows are locked in the order of their ids.
            "apps.nodes.nudges.send": self.send_nudges,
        }.items():
            self.held.enter_context(mock.patch(name, replacement))
        self.views = [ClusterView(), ClusterView()]
        self.schedulers = [Scheduler(view, pass_size=3, seed=it) for it, view in enumerate(self.views)]
        self.nodes += [self.make_node(f"n{it}") for it in range(3)]
        for number in range(3):
            priority_class(f"p{number}", number)

    def make_node(self, name):
        return SimulatedNode(name, self.in_flight, self.take_report)

    # The network.

    def send_nudges(self, sandbox_ids):
        for node in self.nodes:
            for sandbox_id in sandbox_ids.get(node.row.pk, ()):
                node.send("nudge", node.nudge, sandbox_id)

    def take_report(self, node, sandbox_id, report):
        row = Sandbox.objects.filter(pk=sandbox_id)
        before, events = row.values().get(), Event.objects.count()
        status = node.post_report(sandbox_id, report)
        after = row.values().get()
        is_replaced = (before["node_id"], before["generation"]) != (node.row.pk, report.generation)
        assert status == (409 if is_replaced else 204)
        if is_replaced or report.pause not in (None, before["pauses"]) or before["state"] not in HOLDING_ROOM:
            self.seen["stale report"] += 1
            assert (after, Event.objects.count()) == (before, events)
        elif report.saved and after["saved_state"] and not before["saved_state"]:
            self.acknowledged[sandbox_id] = report.saved
        elif report.outcome in (Outcome.RUNNING, Outcome.EXITED) and not after["saved_state"]:
            self.acknowledged.pop(sandbox_id, None)  # It has run again.

    def busy_vms(self):
        return [(node, vm) for node in self.nodes for vm in node.vms.values() if vm.has_work]

    def go_on(self, aftermath):
        steps, rng = aftermath[0], random.Random(aftermath[1])
        for _ in range(steps):
            roll, busy = rng.random(), self.busy_vms()
            if busy and (roll < 0.3 or not self.in_flight):
                node, vm = rng.choice(busy)
                node.work(vm, rng.choice([None] * 8 + [Outcome.REFUSED, Outcome.START_FAILED]))
            elif self.in_flight and roll < 0.9:
                self.handle(rng.choice(["deliver"] * 8 + ["drop", "double"]), rng.randrange(60))
            elif not rng.choice(self.schedulers).run_pass():
                rng.choice(self.nodes).beat()
            self.no_sandbox_runs_twice()

    def handle(self, fate, pick):
        if self.in_flight:
            message = self.in_flight.pop(pick % len(self.in_flight))
            if fate == "double":
                self.in_flight.append(message)
            if fate != "drop":
                message.arrive()

    def sweep(self):
        watch_nodes()
        enforce_deadlines()
        enforce_taints()
        advance_drains(self.views[0])

    def let_pass(self, seconds):
        self.clock.time += timedelta(seconds=seconds)
        BindingLock.objects.update(swept_at=timezone.now())  # The control plane was up all the while.
        for node in self.nodes:
            node.beat()
        self.sweep()

    def flow(self):
        """With no fault and no time, until nothing changes."""
        for _ in range(50):
            before = list(Sandbox.objects.values_list("pk", "version"))
            self.let_pass(0)
            for scheduler in self.schedulers:
                settle(scheduler)
            for _ in range(1000):
                if self.in_flight:
                    self.handle("deliver", 0)
                elif busy := self.busy_vms():
                    busy[0][0].work(busy[0][1])
                else:
                    break
                self.no_sandbox_runs_twice()
            if before == list(Sandbox.objects.values_list("pk", "version")):
                return
        raise AssertionError("the cluster never comes to rest")

    # What users and operators do.

    @contextlib.contextmanager
    def asking(self, aftermath):
        with contextlib.suppress(Conflict, Missing):
            yield
        self.go_on(aftermath)

    def sandbox(self, pick, *likely):
        """Mostly one in a state that suits the request."""
        alive = list(Sandbox.objects.exclude(state="Deleted"))
        return one_of((pick % 5 < 4 and [it for it in alive if it.state in likely]) or alive, pick)

    @initialize(first=st.lists(wishes, min_size=3, max_size=3), then=aftermaths)
    def start(self, first, then):
        """With a snapshot, a pause and a preemption under way, which few short histories would reach."""
        for wish in first:
            self.create(wish | {"cpu": 1, "priority_class": "p0", "extra": {}}, (0, 0))
        self.flow()
        self.snapshot(0, (0, 0))
        self.flow()
        self.pause(1, (0, 0))
        submit(cpu=3, priority_class="p2", node_name=Sandbox.objects.first().node.name)
        self.go_on(then)

    @rule(wish=wishes, then=aftermaths)
    def create(self, wish, then):
        submit(**{name: it for name, it in wish.items() if name != "extra"}, **wish["extra"])
        self.go_on(then)

    @rule(pick=picks, then=aftermaths)
    def pause(self, pick, then):
        with self.asking(then):
            for sandbox in self.sandbox(pick, "Running", "Pausing"):
                pausing.pause_sandbox(CLUSTER, sandbox)

    @rule(pick=picks, then=aftermaths)
    def resume(self, pick, then):
        with self.asking(then):
            for sandbox in self.sandbox(pick, "Paused", "Pausing"):
                pausing.resume_sandbox(CLUSTER, sandbox)

    @rule(pick=picks, then=aftermaths)
    def snapshot(self, pick, then):
        with self.asking(then):
            for sandbox in self.sandbox(pick, "Running", "Paused", "Pausing"):
                snapshots.take_snapshot(CLUSTER, sandbox)

    @rule(pick=picks, which=picks, then=aftermaths)
    def roll_back(self, pick, which, then):
        with self.asking(then):
            for sandbox in self.sandbox(pick, *TRANSIENT):
                for snapshot in one_of(sandbox.project.snapshots.filter(state="Ready"), which):
                    snapshots.roll_back(CLUSTER, sandbox, snapshot.name)
                    self.note_rollback(sandbox, snapshot)

    def note_rollback(self, sandbox, snapshot):
        self.acknowledged[sandbox.pk] = SavedState(**snapshot.saved_state["state"])

    @rule(pick=picks, force=st.booleans(), then=aftermaths)
    def delete(self, pick, force, then):
        with self.asking(then):
            for sandbox in self.sandbox(pick, *TRANSIENT, *FINISHED):
                delete(sandbox, force=force)

    @rule(pick=picks, effect=st.sampled_from(["NoExecute", None, "NoSchedule", None]), then=aftermaths)
    def taint(self, pick, effect, then):
        change_node(self.nodes[pick % 3].row, taints=[{"key": "own", "effect": effect}] if effect else [])
        self.sweep()
        self.go_on(then)

    @rule(pick=picks, verb=st.sampled_from(["drain", "uncordon", "cordon", "uncordon"]), then=aftermaths)
    def cordon(self, pick, verb, then):
        if verb == "drain":
            drain_node(CLUSTER, self.nodes[pick % 3].row)
        else:
            change_node(self.nodes[pick % 3].row, cordoned=verb == "cordon")
        self.sweep()
        self.go_on(then)

    # What happens by itself.

    @rule(first=st.integers(0, 1), overtaken=st.booleans())
    def schedule(self, first, overtaken):
        """The other scheduler may run a whole pass between this one's plan and its commit."""
        commit = passes.commit

        def commit_late(*arguments):
            with mock.patch.object(passes, "commit", commit):
                self.schedulers[1 - first].run_pass()
            return commit(*arguments)

        with mock.patch.object(passes, "commit", commit_late if overtaken else commit):
            self.schedulers[first].run_pass()

    @rule(fate=st.sampled_from(["deliver", "drop", "double"]), pick=picks)
    def network(self, fate, pick):
        self.handle(fate, pick)

    @rule(pick=picks, exit_code=st.integers(0, 1), then=aftermaths)
    def command_exits(self, pick, exit_code, then):
        for node, vm in one_of(((it, vm) for it in self.nodes for vm in it.vms.values() if vm.is_live), pick):
            node.end(vm, exit_code)
        self.go_on(then)

    @rule(seconds=st.sampled_from([301, 5, 61, 901]), then=aftermaths)
    def time_passes(self, seconds, then):
        self.let_pass(seconds)
        prune_blobs()
        self.go_on(then)

    @rule(pick=picks, waits=st.sampled_from([(31, 301), (31,), ()]), then=aftermaths)
    def node_falls_silent(self, pick, waits, then):
        self.nodes[pick % 3].fall_silent()
        for seconds in waits:
            self.let_pass(seconds)
        self.go_on(then)

    @rule(pick=picks, is_ready=st.sampled_from([True, True, True, False]), then=aftermaths)
    def node_is_heard(self, pick, is_ready, then):
        for node in one_of([it for it in self.nodes if it.is_silent or not it.is_ready] or self.nodes, pick):
            node.is_silent, node.is_ready = False, is_ready
            node.beat()
        self.go_on(then)

    # What must always hold.

    def no_sandbox_runs_twice(self):
        live = [sandbox_id for node in self.nodes for sandbox_id, vm in node.vms.items() if vm.is_live]
        assert len(live) == len(set(live)), "a sandbox has two live copies"

    @invariant()
    def all_is_well(self):
        sandboxes = list(Sandbox.objects.all())
        self.no_sandbox_runs_twice()
        for node in self.nodes:
            held = [it for it in sandboxes if it.node_id == node.row.pk and it.state in HOLDING_ROOM]
            assert sum(it.requests["cpu"] for it in held) <= CPU, "a node is oversold"
            assert sum(it.labels == SOLO["labels"] for it in held) <= 1
        for sandbox in sandboxes:
            if (saved := self.acknowledged.get(sandbox.pk)) and sandbox.state != "Deleted":
                stored = sandbox.saved_state.get("state")
                assert stored == saved.model_dump(mode="json"), "a saved state was lost"
                files = set(sandbox.blobs.values_list("pk", flat=True))
                assert files == saved.own_digests | saved.base.digests

    def it_comes_to_rest(self):
        for node in self.nodes:
            node.is_silent, node.is_ready = False, True
        self.flow()
        assert not Sandbox.objects.filter(state__in=TRANSIENT).exclude(state="Restarting")
        if Sandbox.objects.filter(state__in=("Restarting", "Pending")).exclude(deadline=None).exists():
            self.let_pass(301)  # The longest back-off.
            self.flow()
        self.all_is_well()

        (rebuilt := ClusterView()).refresh()
        for view in self.views:
            assert view.cluster.census.workloads == rebuilt.cluster.census.workloads
        running = set()
        for sandbox in Sandbox.objects.all():
            assert sandbox.state not in TRANSIENT
            if sandbox.state == "Running":
                running.add((sandbox.node_id, sandbox.pk, sandbox.generation))
            else:
                assert sandbox.reason
            if sandbox.state == "Pending" and not sandbox.gang:
                outcome = engine.decide(rebuilt.cluster, as_workload(sandbox)).outcome
                assert outcome not in ("placed", "preempt")
        vms = [(node, vm) for node in self.nodes for vm in node.vms.values() if not vm.ended]
        assert {(node.row.pk, vm.order.id, vm.order.generation) for node, vm in vms} == running
        assert all(vm.is_live for _, vm in vms)
        self.seen.update(Event.objects.values_list("reason", flat=True))

    def teardown(self):
        with self.held:
            if sys.exception() is None:  # Or else a second failure would hide the first.
                self.it_comes_to_rest()


def explore(make_cluster, caplog):
    """Returns what the histories have reached."""
    seen = Counter()
    run_state_machine_as_test(
        seed(SEED)(lambda: make_cluster(seen)),
        settings=settings(
            max_examples=RUNS,
            stateful_step_count=30,
            database=None,
            phases=[Phase.generate],  # Shrinking takes many minutes.
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(seen)  # With -s, what a run has reached.
    # A sweep and a pass only log what fails for one sandbox.
    assert [it.getMessage() for it in caplog.records if it.levelno >= logging.ERROR] == []
    return seen


def test_no_history_breaks_a_promise(caplog):
    assert explore(Cluster, caplog).keys() >= {"Preempted", "Saved", "Resumed", "stale report"}
