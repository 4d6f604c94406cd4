"""The clients of a fault run. Each remembers what it was promised, and reports what was not kept."""

import contextlib
import hashlib
import json
import random
import subprocess
import sys
import time
from collections import Counter

import httpx

from cubespec import folder_streams
from tests.support.waiting import until

SETTLE_SECONDS = 600
SOON_GIVEN_UP = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}]
SECRET = "the-secret-of-the-fault-run"
RECEIVER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 7001), Handler).serve_forever()
"""


class Client:
    rest = 0.4  # The most seconds between two of its steps.

    def __init__(self, run, name):
        self._run, self._rng = run, random.Random(f"{run.seed} {name}")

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

    def surely(self, method, path, body=None, **options):
        """An earlier try may have had its effect, so a name that is taken or gone is no error."""
        answer = until(lambda: self.call(method, path, body, **options), SETTLE_SECONDS)
        assert answer.is_success or answer.status_code in (404, 409), answer.text
        return answer

    def read(self, path):
        return answer.json() if (answer := self.call("GET", path)) and answer.is_success else None

    def keep_busy(self):
        while not self._run.is_over.wait(self._rng.uniform(0, self.rest)):
            self.step()


class Owned:
    """What a client has been promised about one sandbox."""

    def __init__(self, sandbox):
        self.id, self.restarts, self.may_be_deleted = sandbox["id"], 0, False
        self.files = {}
        # For each file, how many more checkpoints it takes until one surely has it. The next may be older.
        self.unsaved, self.checkpoint = {}, None
        self.paused_after = None  # The id of its last event at a pause that was acknowledged.
        self.fell_back_after = 0  # The id of its last return to a checkpoint that has been accounted for.


class User(Client):
    """Keeps two sandboxes, where the nodes have room for two each."""

    def __init__(self, run, name):
        super().__init__(run, name)
        self.owned = []

    def step(self):
        if len(self.owned) < 2:
            self._create()
        elif now := self.look_at(owned := self._rng.choice(self.owned)):
            self._use(owned, now)

    def _create(self):
        asked = {"requests": {"cpu": "400m"}, "priority_class": self._rng.choice(["low", "low", "high"])}
        asked |= {"restart_policy": self._rng.choice(["Never", "OnFailure"]), "tolerations": SOON_GIVEN_UP}
        extras = [{}, {"idle_after": 1, "on_idle": "Pause"}, {"idle_after": 1}, {"checkpoint_every": 5}]
        asked |= {} if self._run.is_released else self._rng.choice(extras)
        answer = self.surely(
            "POST", "sandboxes/", asked, headers={"Idempotency-Key": self._rng.randbytes(8).hex()}
        )
        assert answer.status_code == 201, answer.text
        self.owned.append(Owned(answer.json()))
        self._run.done["create"] += 1

    def _use(self, owned, now):
        roll, path = self._rng.random(), f"sandboxes/{owned.id}/"
        takes_calls = now["state"] == "Running" or (now["state"], now["reason"]) == ("Paused", "Idle")
        if now["state"] == "Failed" or (roll < 0.06 and takes_calls and self.check_files(owned)):
            self.delete(owned)
        elif now["state"] == "Paused" and not takes_calls:
            if roll < 0.5:
                self.call("POST", f"{path}resume/")
        elif takes_calls and now.get("idle_after") and roll > 0.4:
            time.sleep(2)  # So that it may fall asleep.
        elif takes_calls and self.check_files(owned):
            if roll < 0.75:
                self._write(owned)
            elif answer := self.call("POST", f"{path}pause/?wait=true&timeout=10"):
                self._note_pause(owned, answer.json())

    def _events(self, owned):
        return (self.read(f"sandboxes/{owned.id}/events/?limit=1000") or {}).get("results")

    def _note_pause(self, owned, now):
        is_stored = now.get("state") == "Paused" and not now.get("is_uploading")
        if is_stored and (events := self._events(owned)):
            self._follow_checkpoints(owned, events)
            owned.paused_after, owned.unsaved = max(it["id"] for it in events), {}
            self._run.done["pause"] += 1

    def _follow_checkpoints(self, owned, events):
        """After a return to a checkpoint, only the files that it surely had are still promised."""
        last = max((it["id"] for it in events if it["reason"] == "FromCheckpoint"), default=0)
        if last > owned.fell_back_after:
            owned.files = {name: it for name, it in owned.files.items() if name not in owned.unsaved}
            owned.fell_back_after, owned.unsaved = last, {}
            self._run.done["files kept by a checkpoint"] += len(owned.files)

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
        has_ended = now["state"] == "Failed" or now["restarts"] != owned.restarts
        if has_ended or now.get("checkpoint_every"):
            if not (events := self._events(owned)):
                return None
            self._follow_checkpoints(owned, events)
        if has_ended:
            # Its VM was killed or lost. That may cost what was running, but never what was paused.
            later = [it["reason"] for it in events if it["id"] > (owned.paused_after or 0)]
            if owned.paused_after and "Resumed" not in later:
                self._run.violations.append(f"{owned.id} lost a pause: {later}")
            owned.files, owned.unsaved, owned.restarts, owned.paused_after = {}, {}, now["restarts"], None
        if now.get("checkpointed_at") not in (None, owned.checkpoint):
            owned.checkpoint = now["checkpointed_at"]
            owned.unsaved = {name: left - 1 for name, left in owned.unsaved.items() if left > 1}
        return now

    def _shell(self, owned, script):
        """Only an answer from the VM that the files were written to counts."""
        before = owned.restarts, owned.fell_back_after
        body = {"command": ["sh", "-c", script], "timeout": 20}
        answer = self.call("POST", f"sandboxes/{owned.id}/exec/", body)
        if answer and answer.is_success and not answer.json()["timed_out"]:
            now = owned in self.owned and self.look_at(owned)
            if now and (owned.restarts, owned.fell_back_after) == before and now["state"] != "Failed":
                return answer.json()
        return None

    def _write(self, owned):
        name, content = f"f{self._rng.randrange(10**9)}", self._rng.randbytes(16).hex()
        result = self._shell(
            owned, f"echo {content} > /dev/shm/{name} && echo {content} > {name} && sync {name}"
        )
        if result and result["exit_code"] == 0:
            owned.files[name], owned.unsaved[name] = content, 2
            self._run.done["write"] += 1

    def check_files(self, owned):
        """Whether the sandbox answered. Memory and disk must both hold every acknowledged write."""
        if files := dict(owned.files):
            if not (
                result := self._shell(owned, " ".join(["cat", *(f"/dev/shm/{it} {it}" for it in files)]))
            ):
                return False
            if result["stdout"].split() != [it for content in files.values() for it in (content, content)]:
                self._run.violations.append(f"{owned.id} lost bytes: {result}")
        self._run.done["resume with its bytes"] += bool(files and owned.paused_after)
        owned.paused_after = None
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


class Batches(Client):
    """Runs one job after another in a project with a share, with a secret, outputs and a webhook."""

    rest, tasks = 3, 3
    THERE = "project=batch"
    WORK = 'sleep 2; echo "$JOB_COMPLETION_INDEX $(printf %s "$KEY" | sha256sum)" | tee /tmp/out'

    def __init__(self, run, name):
        super().__init__(run, name)
        self._job, self._completed, self._told = None, set(), run.cluster.home.parent / "deliveries"
        with self._told.open("w") as told:
            command = [*run.cluster.host.as_user, sys.executable, "-c", RECEIVER]
            receiver = subprocess.Popen(command, stdout=told, stderr=subprocess.DEVNULL)
        run.held.callback(run.held.enter_context(receiver).kill)
        self.surely("POST", "projects/", {"name": "batch"})
        for collection, fields in {
            "shares": {"cpu": "800m"},
            "secrets": {"values": {"KEY": SECRET}},
            "webhooks": {"url": "http://127.0.0.1:7001/", "events": ["job.completed"]},
        }.items():
            self.surely("POST", f"{collection}/", {"name": "own", "project": "batch", **fields})

    def step(self):
        if self._job:
            self._check()
            return
        task = {"command": ["sh", "-c", self.WORK], "outputs": ["/tmp/out"], "env_from": [{"secret": "own"}]}
        task |= {"requests": {"cpu": "400m"}, "tolerations": SOON_GIVEN_UP}
        job = {
            "completions": self.tasks,
            "parallelism": 2,
            "completion_mode": "Indexed",
            "backoff_limit": 1000,
        }
        self._job = f"job-{self._rng.randrange(10**9)}"
        job |= {"name": self._job, "project": "batch", "gang": self._rng.random() < 0.3, "sandbox": task}
        self.surely("POST", "jobs/", job)

    def _check(self):
        path = f"jobs/{self._job}/"
        if not (job := self.read(f"{path}?{self.THERE}")) or not job["finished_at"]:
            return
        attempts = self.read(f"sandboxes/?{self.THERE}&owner=Job/{self._job}&state=Succeeded")
        outputs = self.call("GET", f"{path}outputs/?{self.THERE}")
        if not (attempts and outputs):
            return
        counts = job["state"], job["succeeded"], len(attempts["results"])
        if counts != ("Complete", self.tasks, self.tasks):
            self._run.violations.append(f"{self._job} has counted wrongly: {counts}")
        records = list(folder_streams.records([outputs.content])) if outputs.is_success else []
        digest = hashlib.sha256(SECRET.encode()).hexdigest()
        found = Counter(it.content.decode() for it in records if it.kind == folder_streams.DATA)
        wanted = Counter(f"{it} {digest}  -\n" for it in range(self.tasks))
        if lacking := (wanted - found).total() - sum(map(self._has_said_it_lacks_it, attempts["results"])):
            self._run.violations.append(
                f"{self._job} lacks {lacking} outputs: {outputs.status_code} {records}"
            )
        self._run.done["output"] += (wanted & found).total()
        self._run.done["job"] += 1
        self._completed.add(self._job)
        self.surely("DELETE", f"{path}?{self.THERE}")
        self._job = None

    def _has_said_it_lacks_it(self, sandbox):
        """As when its VM was killed while its output was read."""
        events = self.surely("GET", f"sandboxes/{sandbox['id']}/events/").json()["results"]
        return any(it["reason"] == "OutputIncomplete" for it in events)

    def wind_up(self):
        if self._job:
            self._check()
        told = {json.loads(it)["data"]["name"] for it in self._told.read_text().splitlines()}
        return not self._job and self._completed <= told


class Builds(Client):
    """Builds one template after another. Each build must end, and one that fails must say why."""

    rest = 40

    def __init__(self, run, name):
        super().__init__(run, name)
        self._name = None
        self.surely("POST", "projects/", {"name": "builds"})

    def step(self):
        if self._name:
            self._check()
        else:
            self._name = f"built-{self._rng.randrange(10**9)}"
            self.surely(
                "POST",
                "templates/",
                {"name": self._name, "project": "builds", "commands": [f"echo {self._name} >/built"]},
            )

    def _check(self):
        path = f"templates/{self._name}/"
        if not (version := self.read(f"{path}versions/1/?project=builds")) or version["state"] == "Building":
            return
        if version["state"] == "Failed" and not version["message"]:
            self._run.violations.append(f"the build of {self._name} failed with no reason")
        if self.surely("DELETE", f"{path}?project=builds").status_code != 409:
            why = version["message"].replace(self._name, "NAME") if version["state"] == "Failed" else ""
            self._run.done[f"build {version['state']} {why[:120]}".strip()] += 1
            self._name = None

    def wind_up(self):
        if self._name:
            self._check()
        return not self._name


class Services(Client):
    """Calls a deployment through its service. A call may fail meanwhile, but must work in the end."""

    rest = 20

    def __init__(self, run, name):
        super().__init__(run, name)
        small = {"requests": {"cpu": "10m"}, "tolerations": SOON_GIVEN_UP, "restart_policy": "Always"}
        server = {"labels": {"app": "web"}, "command": ["python3", "-m", "http.server", "-d", "/etc"]}
        self.surely("POST", "deployments/", {"name": "web", "sandbox": small | server})
        self.surely(
            "POST", "services/", {"name": "web", "selector": {"app": "web"}, "ports": [{"port": 8000}]}
        )
        self._caller, self._is_over = {"name": "caller", **small}, False
        self.surely("POST", "sandboxes/", self._caller)

    def step(self):
        body = {"command": ["curl", "-sfm", "10", "http://web:8000/hostname"], "timeout": 20}
        answer = self.call("POST", "sandboxes/caller/exec/", body)
        if answer and answer.status_code in (404, 409):
            self._replace_the_caller()
        if not (answer and answer.is_success and answer.json()["exit_code"] == 0):
            return False
        if not answer.json()["stdout"].startswith("web-"):
            self._run.violations.append(f"the service led to {answer.json()['stdout']}")
        self._run.done["call to a service"] += 1
        return True

    def _replace_the_caller(self):
        """A node that is short of disk terminates what it cannot pause."""
        if (self.read("sandboxes/caller/") or {}).get("state") == "Failed":
            self.surely("DELETE", "sandboxes/caller/")
        self.surely("POST", "sandboxes/", self._caller)

    def wind_up(self):
        if not self._is_over and self.step():
            self._is_over = True
            for path in ("deployments/web/", "services/web/", "sandboxes/caller/"):
                self.surely("DELETE", path)
        return self._is_over
