"""Seeded faults on a fleet while clients use it, and what must hold all the same.

The seed fixes which faults come and what the clients try. How they interleave is up to the machine.
"""

import contextlib
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import psutil
import psycopg

from tests.support.fleet import GRACE_SECONDS
from tests.support.waiting import until

PASSING = ("Starting", "Restarting", "Pausing", "Terminating")
SETTLE_SECONDS = 400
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


class Owned:
    """What a client has been promised about one sandbox."""

    def __init__(self, sandbox):
        self.id, self.files, self.restarts, self.paused_at = sandbox["id"], {}, 0, None
        self.may_be_deleted = False


class User:
    """Keeps three sandboxes, where the nodes have room for two each."""

    def __init__(self, run, number):
        self._run, self._rng, self.owned = run, random.Random(f"{run.seed} {number}"), []

    def call(self, method, path, body=None, **options):
        """None if it got no clear answer."""
        with contextlib.suppress(httpx.HTTPError):
            answer = self._run.cluster.api.request(method, path, json=body, timeout=40, **options)
            if answer.status_code == 500:
                self._run.violations.append(f"{method} {path} answered 500")
            if answer.status_code < 500:
                return answer
        time.sleep(0.2)
        return None

    def keep_busy(self):
        while not self._run.is_over.wait(self._rng.uniform(0, 0.4)):
            if len(self.owned) < 3:
                self._create()
            elif now := self.look_at(owned := self._rng.choice(self.owned)):
                self._use(owned, now)

    def _create(self):
        wish = {"requests": {"cpu": "400m"}, "priority_class": self._rng.choice(["low", "low", "high"])}
        wish["restart_policy"] = self._rng.choice(["Never", "OnFailure"])
        wish["tolerations"] = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}]
        headers = {"Idempotency-Key": self._rng.randbytes(8).hex()}
        answer = until(lambda: self.call("POST", "sandboxes/", wish, headers=headers), SETTLE_SECONDS)
        assert answer.status_code == 201, answer.text
        self.owned.append(Owned(answer.json()))
        self._run.done["create"] += 1

    def _use(self, owned, now):
        roll, path = self._rng.random(), f"sandboxes/{owned.id}/"
        if now["state"] == "Paused":
            if roll < 0.5:
                self.call("POST", f"{path}resume/")
        elif now["state"] == "Failed" or (
            roll < 0.06 and now["state"] == "Running" and self.check_files(owned)
        ):
            self.delete(owned)
        elif now["state"] == "Running" and self.check_files(owned):
            if roll < 0.7:
                self._write(owned)
            elif (answer := self.call("POST", f"{path}pause/?wait=true&timeout=10")) and answer.json().get(
                "state"
            ) == "Paused":
                owned.paused_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
                self._run.done["pause"] += 1

    def look_at(self, owned):
        if not (answer := self.call("GET", f"sandboxes/{owned.id}/")):
            return None
        if answer.status_code == 404:
            if not owned.may_be_deleted:
                self._run.violations.append(f"{owned.id} vanished: {answer.text}")
            self.owned.remove(owned)
            return None
        now = answer.json()
        if now["state"] == "Failed" and not (now["reason"] and now["message"]):
            self._run.violations.append(f"{owned.id} ended with no reason")
        if now["state"] == "Failed" or now["restarts"] != owned.restarts:
            # Its VM was killed or lost. That may cost what was running, but never what was paused.
            if owned.paused_at:
                if not (events := self.call("GET", f"sandboxes/{owned.id}/events/?limit=1000")):
                    return None
                later = [it["reason"] for it in events.json()["results"] if it["at"] > owned.paused_at]
                if "Resumed" not in later:
                    self._run.violations.append(f"{owned.id} lost a pause: {later}")
            owned.files, owned.restarts, owned.paused_at = {}, now["restarts"], None
        return now

    def _shell(self, owned, script):
        """Only an answer from the VM that the files were written to counts."""
        restarts = owned.restarts
        answer = self.call(
            "POST", f"sandboxes/{owned.id}/exec/", {"command": ["sh", "-c", script], "timeout": 20}
        )
        if answer and answer.is_success and not answer.json()["timed_out"]:
            now = owned in self.owned and self.look_at(owned)
            return answer.json() if now and now["restarts"] == restarts and now["state"] != "Failed" else None
        return None

    def _write(self, owned):
        name, content = f"f{self._rng.randrange(10**9)}", self._rng.randbytes(16).hex()
        result = self._shell(
            owned, f"echo {content} > /dev/shm/{name} && echo {content} > {name} && sync {name}"
        )
        if result and result["exit_code"] == 0:
            owned.files[name] = content
            self._run.done["write"] += 1

    def check_files(self, owned):
        """Whether the sandbox answered. Memory and disk must both hold every acknowledged write."""
        files = dict(owned.files)
        if files and not (
            result := self._shell(owned, " ".join(["cat", *(f"/dev/shm/{it} {it}" for it in files)]))
        ):
            return False
        if files and result["stdout"].split() != [
            it for content in files.values() for it in (content, content)
        ]:
            self._run.violations.append(f"{owned.id} lost bytes: {result}")
        self._run.done["resume with its bytes"] += bool(files and owned.paused_at)
        owned.paused_at = None
        return True

    def delete(self, owned):
        owned.may_be_deleted = True
        if self.call("DELETE", f"sandboxes/{owned.id}/") and owned in self.owned:
            self.owned.remove(owned)
            self._run.done["delete"] += 1

    def wind_up(self):
        """Read each sandbox once it runs, and delete it, which makes room for the next."""
        for owned in list(self.owned):
            if now := self.look_at(owned):
                if now["state"] == "Paused":
                    self.call("POST", f"sandboxes/{owned.id}/resume/")
                elif now["state"] == "Failed" or (now["state"] == "Running" and self.check_files(owned)):
                    self.delete(owned)
        return not self.owned


class Run:
    def __init__(self, cluster, seed):
        self.cluster, self.seed, self._rng = cluster, seed, random.Random(seed)
        self.violations, self.done, self.injected = [], Counter(), Counter()
        self.is_over, self._is_checked = threading.Event(), threading.Event()
        self._lasting = {}  # By what is broken and where: when it ends, and what ends it.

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

    def _restart(self, part, *arguments):
        part.stop(*arguments)
        part.start()
        return True

    def _faults(self, machine):
        cluster = self.cluster
        return {
            "kill a web process": lambda: self._kill(cluster.processes("cubeweb.serve")),
            "kill a scheduler": lambda: self._kill(cluster.processes("worker --pool=solo")),
            "kill a worker": lambda: self._kill(machine.processes("cubenode.worker")[:1]),
            "kill a QEMU": lambda: self._kill(
                [it for each in cluster.machines.values() for it in each.processes("qemu-system")]
            ),
            "kill a node's service": lambda: self._restart(machine, signal.SIGKILL),
            "restart Redis": lambda: self._restart(cluster.redis),
            "empty Redis": lambda: cluster.redis.empty() or True,
            "restart PostgreSQL": lambda: self._restart(cluster.postgres),
            "cut a node off": lambda: self._begin(
                "cut", machine.cut_off(), GRACE_SECONDS / 2, 2 * GRACE_SECONDS
            ),
            "fill a disk": lambda: self._begin("full", machine.disk_full(), 2, 10),
        }

    def _pass_time(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.1)
            for key in [key for key, (end, _) in self._lasting.items() if end < time.monotonic()]:
                self._lasting.pop(key)[1].close()

    def _inject(self, count, say):
        """In shuffled rounds, so that a short run has every kind."""
        kinds = []
        while self.injected.total() < count:
            faults = self._faults(machine := self._rng.choice(list(self.cluster.machines.values())))
            kinds = kinds or self._rng.sample(list(faults), len(faults))
            self._pass_time(self._rng.uniform(1, 8))
            if faults[kind := kinds.pop()]():
                self.injected[kind] += 1
                say(f"{self.injected.total():3} {kind} ({machine.name}); so far {dict(self.done)}")
        while self._lasting:
            self._pass_time(0.1)

    def _watch_copies(self):
        def doubled():
            ids = Counter(each for it in self.cluster.machines.values() for each in it.running_vms())
            return {it for it, copies in ids.items() if copies > 1}

        while not self._is_checked.wait(0.5):
            if (seen := doubled()) and (again := seen & doubled()):  # The nodes are not read at one instant.
                self.violations.append(f"two live copies of {again}")

    def _is_settled(self):
        with contextlib.suppress(httpx.HTTPError, AssertionError):
            sandboxes = self.cluster.call("GET", "sandboxes/")["results"]
            unexplained = [
                it for it in sandboxes if it["state"] in ("Pending", "Failed") and not it["message"]
            ]
            is_healthy = all(
                it["ready"] and not it["taints"] for it in self.cluster.call("GET", "nodes/")["results"]
            )
            return is_healthy and not unexplained and not any(it["state"] in PASSING for it in sandboxes)
        return False

    def _leftovers(self):
        control = self.cluster.home / "control"
        known = {digest for (digest,) in self.sql("SELECT digest FROM sandboxes_blob")}
        files = [it for it in control.glob("states/*/*") if it.name not in known] + list(
            control.glob("uploads/*/*")
        )
        unasked = self.cluster.call("GET", "sandboxes/")["results"]
        return [
            *files,
            *unasked,
            *(it for machine in self.cluster.machines.values() for it in machine.leftovers()),
        ]

    def _eventually(self, condition, complaint):
        try:
            until(condition, SETTLE_SECONDS, 0.5)
        except AssertionError:
            self.violations.append(complaint())

    def carry_out(self, count, say=lambda _: None):
        self.sql(OVERSELLING_TRAP)
        self.cluster.set_pool(1, 2)
        for name, value in (("low", 0), ("high", 10)):
            self.cluster.call("POST", "priority-classes/", {"name": name, "value": value})
        users = [User(self, number) for number in range(3)]

        def states():
            return [
                (it["id"], it["state"], it["node"], it["message"])
                for it in self.cluster.call("GET", "sandboxes/")["results"]
            ]

        with ThreadPoolExecutor(len(users) + 1) as pool:
            watcher, busy = pool.submit(self._watch_copies), [pool.submit(it.keep_busy) for it in users]
            try:
                self._inject(count, say)
                self.is_over.set()
                for user in busy:
                    user.result()
                self._eventually(self._is_settled, lambda: f"it does not settle: {states()}")
                self._eventually(
                    lambda: min([it.wind_up() for it in users]), lambda: f"some never ran: {states()}"
                )
            finally:
                self.is_over.set()
                self._is_checked.set()
            watcher.result()
        self.cluster.set_pool(0, 0)
        self._eventually(lambda: not self._leftovers(), lambda: f"leaked: {self._leftovers()}")
        self.violations += [f"oversold: {it}" for it in self.sql("SELECT * FROM oversold")]
        reasons = dict(self.sql("SELECT reason, count(*) FROM sandboxes_event GROUP BY reason"))
        self.done.update(
            {
                it: reasons.get(it, 0)
                for it in ("Preempted", "Resumed", "NodeLost", "VMStopped", "PauseFailed")
            }
        )
        return self
