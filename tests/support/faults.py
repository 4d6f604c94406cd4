"""Seeded faults on a fleet while clients use it, and what must hold all the same.

The seed fixes which faults come and what the clients try. How they interleave is up to the machine.
"""

import contextlib
import random
import signal
import statistics
import subprocess
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import psycopg

from tests.support import postgres
from tests.support.fault_clients import SECRET, SETTLE_SECONDS, Batches, Builds, Services, User
from tests.support.fleet import GRACE_SECONDS, store_down
from tests.support.waiting import until

PASSING = ("Starting", "Restarting", "Pausing", "Terminating")
COUNTED_EVENTS = (
    "Preempted Reclaimed WithItsGang Idle Resumed FromCheckpoint NodeLost StateLost VMStopped PauseFailed"
)
COSTLY = ("destroy a node", "step the clock")  # These come in every fourth round, so that work gets done.
# Checked by the database itself, at every commit that gives a sandbox room.
OVERSELLING_TRAP = """
CREATE TABLE oversold (node text, requested bigint);
CREATE FUNCTION note_overselling() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO oversold SELECT n.name, sum(s.cpu_request)
    FROM nodes_node n JOIN sandboxes_sandbox s ON s.node_id = n.id
    WHERE n.id = NEW.node_id AND s.state IN ('Starting', 'Running', 'Restarting', 'Pausing', 'Terminating')
    GROUP BY n.id HAVING sum(s.cpu_request) > (n.allocatable ->> 'cpu')::bigint;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER overselling AFTER UPDATE ON sandboxes_sandbox DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.node_id IS NOT NULL) EXECUTE FUNCTION note_overselling();
"""
# The database's own record of when each sandbox had room. Its clock is never stepped.
ROOM_HISTORY = """
CREATE TABLE room_history (sandbox text, has_room boolean, at timestamptz DEFAULT clock_timestamp());
CREATE FUNCTION note_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO room_history SELECT NEW.id,
    NEW.state IN ('Starting', 'Running', 'Restarting', 'Pausing', 'Terminating')
    WHERE NEW.state IS DISTINCT FROM OLD.state;
    RETURN NULL;
END $$;
CREATE TRIGGER room AFTER INSERT OR UPDATE ON sandboxes_sandbox FOR EACH ROW EXECUTE FUNCTION note_room();
"""


class Run:
    def __init__(self, cluster, seed, *, longest_calm=8):
        """`longest_calm` is the most seconds between two faults."""
        self.cluster, self.seed, self._rng = cluster, seed, random.Random(seed)
        self.violations, self.done, self.injected = [], Counter(), Counter()
        self.is_over, self._is_checked = threading.Event(), threading.Event()
        self.is_released = False  # Whether the cluster still runs the last release.
        self.held, self._longest_calm = contextlib.ExitStack(), longest_calm
        self._lasting = {}  # By what is broken: when it ends, and what ends it.
        self._destroyed, self._skew = None, 0
        self._was_upgraded = False  # The release's VMs are timed by our clock, so that must then be right.

    def sql(self, statement):
        with psycopg.connect(self.cluster.postgres.url()) as database:
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _kill(self, processes):
        with contextlib.suppress(psutil.Error):
            if processes:
                self._rng.choice(processes).kill()
                return True
        return False

    def _begin(self, key, state, least, most):
        if key in self._lasting:
            return False
        (stack := contextlib.ExitStack()).enter_context(state)
        self._lasting[key] = time.monotonic() + self._rng.uniform(least, most), stack
        return True

    def _end(self, *keys):
        for key in self._lasting.keys() & keys:
            self._lasting.pop(key)[1].close()

    def _restart(self, part, *arguments):
        part.stop(*arguments)
        part.start()
        return True

    @contextlib.contextmanager
    def _node_destroyed(self, machine):
        """It never returns. Later an empty machine joins under its name."""
        self._end("cut", "full")
        machine.destroy()
        self._destroyed = machine
        yield
        # A control plane that is down at that moment makes the join fail.
        while not (machine.home / "control/membership.json").exists():
            machine.join(self.cluster)
            until(lambda: machine.service.poll() is not None or machine.processes("cubenode.worker"))
        self._destroyed = None

    def _step_the_clock(self):
        self._skew = 0 if self._skew else self._rng.choice([-60, 60, 600])
        self.cluster.clock.set_skew(self._skew)
        return True

    def _faults(self, machine):
        cluster, grace = self.cluster, GRACE_SECONDS
        qemus = (it for each in cluster.machines.values() for it in each.processes("qemu-system"))
        return {
            "kill a web process": lambda: self._kill(cluster.processes("cubeweb.serve")),
            "kill a scheduler": lambda: self._kill(cluster.processes("worker --pool=solo")),
            "kill the builder": lambda: self._kill(cluster.processes("--hostname=builder")),
            "kill a worker": lambda: self._kill(machine.processes("cubenode.worker")[:1]),
            "kill a QEMU": lambda: self._kill(list(qemus)),
            "kill a node's service": lambda: self._restart(machine, signal.SIGKILL),
            "restart Redis": lambda: self._restart(cluster.redis),
            "empty Redis": lambda: cluster.redis.empty() or True,
            "restart PostgreSQL": lambda: self._restart(cluster.postgres),
            "cut a node off": lambda: self._begin("cut", machine.cut_off(), grace / 2, 2 * grace),
            "fill a disk": lambda: self._begin("full", machine.disk_full(), 2, 10),
            "take the store down": lambda: self._begin("store", store_down(cluster), 2, 15),
            "destroy a node": lambda: self._begin(
                "gone", self._node_destroyed(machine), grace / 2, 2 * grace
            ),
            "step the clock": self._step_the_clock,
        }

    def _pass_time(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.1)
            self._end(*(key for key, (end, _) in self._lasting.items() if end < time.monotonic()))

    def inject(self, count, say=lambda _: None):
        """In shuffled rounds, so that a short run has every kind."""
        kinds, rounds, total = [], 0, self.injected.total() + count
        told = len(self.violations)
        while self.injected.total() < total:
            self._pass_time(self._rng.uniform(1, self._longest_calm))
            machine = self._rng.choice(
                [it for it in self.cluster.machines.values() if it is not self._destroyed]
            )
            faults = self._faults(machine)
            if not kinds:
                kinds = [it for it in faults if it not in COSTLY or not (rounds % 4 or self.is_released)]
                kinds = [it for it in kinds if it != "step the clock" or not self._was_upgraded]
                self._rng.shuffle(kinds)
                rounds += 1
            if faults[kind := kinds.pop()]():
                self.injected[kind] += 1
                say(f"{self.injected.total():3} {kind} ({machine.name}); so far {dict(self.done)}")
            for violation in self.violations[told:]:
                say(f"Violation: {violation}")
                told += 1
        while self._lasting:
            self._pass_time(0.1)

    def soak(self, seconds, say=lambda _: None):
        """With no fault, no process may still be growing in the last third of the time."""
        samples, deadline = defaultdict(list), time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._pass_time(10)
            workers = (it for each in self.cluster.machines.values() for it in each.processes("cubenode."))
            for process in (*self.cluster.processes("python"), *workers):
                with contextlib.suppress(psutil.Error):
                    name = f"{process.pid} {' '.join(process.cmdline())[-90:]}"
                    memory = process.memory_info()  # Mapped files come and go with the machine's cache.
                    samples[name].append(((memory.rss - memory.shared) >> 20, process.num_fds()))
        assert samples or not seconds, "No process was sampled."
        for name, taken in samples.items():
            if third := len(taken) // 3 * (len(taken) > seconds / 20):
                middle, last = (
                    [statistics.median(it) for it in zip(*part, strict=True)]
                    for part in (taken[third : 2 * third], taken[2 * third :])
                )
                say(line := f"{name}: MiB and descriptors went from {middle} to {last}")
                if last[0] > 1.02 * middle[0] + 2 or last[1] > middle[1] + 10:
                    self.violations.append(line)

    def upgrade(self, installation):
        """The control plane first, and then one node after another, while the clients go on."""
        self.cluster.stop()
        installation.upgrade()
        self.cluster.start()
        for machine in self.cluster.machines.values():
            self._pass_time(5)
            self._restart(machine)
        self.is_released, self._was_upgraded = False, True
        self._add_clients(Batches, Builds, Services)

    def _watch_copies(self):
        def doubled():
            ids = Counter(each for it in self.cluster.machines.values() for each in it.running_vms())
            return {it for it, copies in ids.items() if copies > 1}

        while not self._is_checked.wait(0.5):
            if (seen := doubled()) and (again := seen & doubled()):  # The nodes are not read at one instant.
                self.violations.append(f"two live copies of {again}")

    def _sandboxes(self):
        listed = self.cluster.call("GET", "sandboxes/")["results"]
        return [(it["id"], it["state"], it["node"], it["message"]) for it in listed]

    def _is_settled(self):
        with contextlib.suppress(httpx.HTTPError, AssertionError):
            nodes = self.cluster.call("GET", "nodes/")["results"]
            return all(it["ready"] and not it["taints"] for it in nodes) and not any(
                state in PASSING or (state in ("Pending", "Failed") and not message)
                for _, state, _, message in self._sandboxes()
            )
        return False

    def _leftovers(self):
        """Files are aged, since the store keeps an unused one for 15 minutes."""
        self.sql("UPDATE sandboxes_blob SET used_at = '2000-01-01'")
        of_templates = """
            SELECT blob_id FROM sandboxes_templateversion_blobs
            UNION SELECT blob_id FROM sandboxes_cachedstep_blobs
        """
        needed, control = {digest for (digest,) in self.sql(of_templates)}, self.cluster.home / "control"
        machines = self.cluster.machines.values()
        stored = [
            *control.glob("stored/*/*"),
            *(it for each in machines for it in each.state.glob("parts/*")),
        ]
        return [
            *(it for it in stored if it.name not in needed),
            *control.glob("uploads/*/*"),
            *self._sandboxes(),
            *(it for machine in machines for it in machine.leftovers()),
        ]

    def _unaccounted_seconds(self):
        """A build's sandboxes go with their template, so there is nothing to compare their usage with."""
        ((ran, counted),) = self.sql("""
            SELECT (SELECT sum(earlier_run_seconds) FROM sandboxes_sandbox), sum(run_seconds)
            FROM usage_dailyusage WHERE project_name <> 'builds'
        """)
        self.done["seconds run"] = round(ran)
        return round(ran - (counted or 0))

    def _overcharged(self):
        """A run that is counted twice, for its sandbox and in the usage, would still add up."""
        charges = self.sql("""
            SELECT id, earlier_run_seconds, extract(epoch FROM sum(ended - at) FILTER (WHERE has_room))::float
            FROM sandboxes_sandbox JOIN (
                SELECT *, lead(at, 1, now()) OVER (PARTITION BY sandbox ORDER BY at) AS ended
                FROM room_history
            ) AS history ON sandbox = id GROUP BY id
        """)
        assert charges, "No sandbox has a history."
        self.done["seconds with room"] = round(sum(had or 0 for *_, had in charges))
        return [
            f"{it} ran {ran} s, with room for {had} s" for it, ran, had in charges if ran > (had or 0) + 0.1
        ]

    def _places_of_the_secret(self):
        dump = subprocess.check_output([postgres.program("pg_dump"), self.cluster.postgres.url()], text=True)
        texts = {"the database": dump, "the control plane's log": self.cluster.log}
        texts |= {f"the log of {name}": it.log for name, it in self.cluster.machines.items()}
        return [place for place, text in texts.items() if SECRET in text]

    def _eventually(self, condition, complaint):
        try:
            until(condition, SETTLE_SECONDS, 0.5)
        except AssertionError:
            self.violations.append(complaint())

    def _add_clients(self, *kinds):
        for kind in kinds:
            self._clients.append(client := kind(self, len(self._clients)))
            self._busy.append(self._pool.submit(client.keep_busy))

    @contextlib.contextmanager
    def in_use(self):
        """Clients work during the block. Afterwards every promise is checked."""
        self.sql(OVERSELLING_TRAP + ROOM_HISTORY)
        self.cluster.set_pool(1, 2)
        for name, value in (("low", 0), ("high", 10)):
            self.cluster.call("POST", "priority-classes/", {"name": name, "value": value})
        self._clients, self._busy = [], []
        with self.held, ThreadPoolExecutor(8) as self._pool:
            watcher = self._pool.submit(self._watch_copies)
            try:
                self._add_clients(
                    User, User, User, *(() if self.is_released else (Batches, Builds, Services))
                )
                yield self
                self.is_over.set()
                for client in self._busy:
                    client.result()
                self._eventually(
                    lambda: min([it.wind_up() for it in self._clients]),
                    lambda: (
                        f"{[it for it in self._clients if not it.wind_up()]} never ended: {self._sandboxes()}"
                    ),
                )
                self._eventually(self._is_settled, lambda: f"it does not settle: {self._sandboxes()}")
            finally:
                self.is_over.set()
                self._is_checked.set()
            watcher.result()
        self._check_what_is_left()

    def _check_what_is_left(self):
        self.cluster.set_pool(0, 0)
        self._eventually(lambda: not self._leftovers(), lambda: f"leaked: {self._leftovers()}")
        self._eventually(
            lambda: not self._unaccounted_seconds(), lambda: f"usage lacks {self._unaccounted_seconds()} s"
        )
        self.violations += self._overcharged()
        self.violations += [f"oversold: {it}" for it in self.sql("SELECT * FROM oversold")]
        self.violations += [f"the secret is in {it}" for it in self._places_of_the_secret()]
        reasons = dict(self.sql("SELECT reason, count(*) FROM sandboxes_event GROUP BY reason"))
        self.done.update({it: reasons.get(it, 0) for it in COUNTED_EVENTS.split()})

    def carry_out(self, count, say=lambda _: None):
        with self.in_use():
            self.inject(count, say)
        return self
