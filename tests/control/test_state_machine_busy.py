"""The state machine again, with uploads that lag, sleep, checkpoints, wiped nodes, jobs, gangs and shares."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from apps.jobs.actions import controller
from apps.jobs.models import Job, Task
from apps.sandboxes.actions import sleeping
from apps.sandboxes.actions.blobs import prune_blobs
from apps.sandboxes.models import Blob, Event, HeldState, Sandbox, Snapshot
from apps.sandboxes.states import FINISHED
from apps.scheduling.actions.evictions import watch_held_states
from apps.scheduling.gangs import keep_together
from tests.control.test_state_machine import Cluster, aftermaths, explore, one_of, picks, wishes
from tests.support.fakes import submit
from tests.support.holding_simulation import HoldingNode, Saves
from tests.support.jobs import new_job

HABITS = [{"checkpoint_every": 60}, {"idle_after": 5}, {"idle_after": 5, "on_idle": "Pause"}]


class BusyCluster(Cluster):
    def __init__(self, seen, api):
        self.api, self.saves, self.newest, self.rollbacks = api, Saves(), Counter(), Counter()
        super().__init__(seen)
        api.post("/api/v1/projects/", {"name": "batch"})
        assert api.post("/api/v1/shares/", {"name": "own", "project": "batch", "cpu": 2}).status_code == 201

    def make_node(self, name):
        return HoldingNode(name, self.in_flight, self.take_report, self.saves)

    def take_report(self, node, sandbox_id, report):
        assert node.post_report(sandbox_id, report) in (204, 409)
        self.no_memory_is_older_than_was_promised()

    def sweep(self):
        super().sweep()
        watch_held_states()
        controller.sweep()
        keep_together()

    def uploads(self):
        return [(node, it) for node in self.nodes for it in node.uploads()]

    def live_vms(self, field):
        vms = ((node, vm) for node in self.nodes for vm in node.vms.values())
        return [
            it for it in vms if it[1].is_live and not it[1].must_save and getattr(it[1].order.spec, field)
        ]

    def flow(self):
        super().flow()
        for _ in range(200):
            if not (uploads := self.uploads()):
                return
            while uploads:
                uploads[0][0].upload(uploads[0][1])
                uploads = self.uploads()
            super().flow()
        raise AssertionError("the uploads never end")

    @rule(wish=wishes, habit=st.sampled_from(HABITS), then=aftermaths)
    def create_with_a_habit(self, wish, habit, then):
        self.create(wish | {"on_eviction": "Pause", "extra": wish["extra"] | habit}, then)

    @initialize()
    def fill(self):
        """So that short histories reach sleep and checkpoints too."""
        for habit in HABITS:
            submit(cpu="500m", priority_class="p0", **habit)

    @rule(count=st.integers(1, 4), parallel=st.integers(1, 3), gang=st.booleans(), then=aftermaths)
    def start_job(self, count, parallel, gang, then):
        name = f"job-{Job.objects.count()}"
        new_job(self.api, name, project="batch", completions=count, parallelism=parallel, gang=gang)
        self.sweep()
        self.go_on(then)

    @rule(pick=picks, then=aftermaths)
    def suspend_or_resume_job(self, pick, then):
        for job in one_of(Job.objects.filter(finished_at=None), pick):
            self.api.patch(f"/api/v1/jobs/{job.name}/?project=batch", {"suspend": not job.suspend})
        self.sweep()
        self.go_on(then)

    @rule(pick=picks, steps=st.integers(1, 4), then=aftermaths)
    def upload(self, pick, steps, then):
        for _ in range(steps):
            for node, save in one_of(self.uploads(), pick):
                node.upload(save)
            prune_blobs()
        self.go_on(then)

    @rule(pick=picks, then=aftermaths)
    def checkpoint(self, pick, then):
        for node, vm in one_of(self.live_vms("checkpoint_every"), pick):
            node.checkpoint(vm)
        self.go_on(then)

    @rule(pick=picks, then=aftermaths)
    def go_idle(self, pick, then):
        for node, vm in one_of(self.live_vms("idle_after"), pick):
            node.go_idle(vm)
        self.go_on(then)

    @rule(pick=picks, then=aftermaths)
    def wake(self, pick, then):
        for sandbox in one_of(Sandbox.objects.filter(reason="Idle"), pick):
            sleeping.wake(sandbox)
        self.go_on(then)

    @rule(pick=picks, waits=st.sampled_from([(31, 301), ()]), then=aftermaths)
    def node_is_wiped(self, pick, waits, then):
        self.nodes[pick % 3].wipe()
        for seconds in waits:
            self.let_pass(seconds)
        self.go_on(then)

    def note_rollback(self, sandbox, snapshot):
        self.rollbacks[sandbox.pk] += 1

    @invariant()
    def no_memory_is_older_than_was_promised(self):
        """A return to a checkpoint may give up a state that only a node had, but none that was stored."""
        returns = Counter(Event.objects.filter(reason="FromCheckpoint").values_list("sandbox", flat=True))
        for sandbox in Sandbox.objects.exclude(state__in=(*FINISHED, "Deleted")):
            life = sandbox.pk, sandbox.restarts, self.rollbacks[sandbox.pk]
            since_return = (*life, returns[sandbox.pk])
            for column in filter(None, (sandbox.saved_state, sandbox.checkpoint)):
                key = since_return if column.get("held") else life
                self.newest[key] = max(self.newest[key], self.saves.named_in(column).number)
            if sandbox.state in ("Pending", "Starting", "Paused"):
                number = save.number if (save := self.saves.named_in(sandbox.saved_state)) else 0
                assert number >= max(self.newest[life], self.newest[since_return]), sandbox.events.all()

    @invariant()
    def the_store_has_all_that_it_acknowledged(self):
        stored = set(Blob.objects.values_list("pk", flat=True))
        columns = [*Sandbox.objects.values_list("saved_state", "checkpoint")]
        columns += Snapshot.objects.filter(state="Ready").values_list("saved_state")
        for column in (it for row in columns for it in row if it and not it.get("held")):
            state = self.saves.named_in(column).stored
            assert state.own_digests | state.base.digests <= stored

    @invariant()
    def each_index_is_counted_once(self):
        for job in Job.objects.all():
            done = Task.objects.filter(job=job, state="Succeeded")
            assert job.succeeded == done.count() <= job.completions
            assert len(set(done.values_list("index", flat=True))) == job.succeeded
            self.seen["counted index"] += job.succeeded

    def it_comes_to_rest(self):
        super().it_comes_to_rest()
        assert not HeldState.objects.exists()
        assert not Snapshot.objects.filter(state="Saving").exists()


def test_no_busy_history_breaks_a_promise(api, caplog):
    seen = explore(lambda seen: BusyCluster(seen, api), caplog)
    assert seen.keys() >= {"Preempted", "Stored", "Resumed"}
