"""Runs seeded jobs through the real kube-controller-manager, and records its answer after each step.

Usage: python -m benchmarks.job_controller [--scenarios 150]

This program plays the kubelet. It dates each exit in the past, so that no back-off has to be waited for.
tests/control/test_job_conformance.py takes our controller through the same steps.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from benchmarks import kubernetes
from cubespec.labels import JOB_INDEX, JOB_NAME
from tests.support import job_scenarios

JOBS, PODS = "/apis/batch/v1/namespaces/default/jobs", "/api/v1/namespaces/default/pods"
LONG_AGO = "2020-01-01T00:00:00Z"
QUIET_SECONDS = 6  # The controller gathers changes for a second.


class Scenario:
    def __init__(self, peer, seed):
        self._peer, self._seed, self._name = peer, seed, f"job-{seed}"

    def _set_status(self, pod, phase, state, restarts=0, conditions=()):
        container = {"name": "main", "image": "base", "imageID": "", "ready": False, "restartCount": restarts}
        status = {
            "phase": phase,
            "containerStatuses": [container | {"state": state}],
            "conditions": conditions,
        }
        self._peer.call("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status})

    def _run(self, pod, restarts=0):
        self._set_status(pod, "Running", {"running": {"startedAt": LONG_AGO}}, restarts)

    def _end(self, pod, code, conditions=()):
        state = {"terminated": {"exitCode": code, "startedAt": LONG_AGO, "finishedAt": LONG_AGO}}
        self._set_status(pod, "Failed" if code else "Succeeded", state, _restarts(pod), conditions)

    def _settled(self):
        """The job and its running pods, once nothing has changed for a while."""
        seen, since = None, 0
        while True:
            job = self._peer.call("GET", f"{JOBS}/{self._name}")
            pods = self._peer.call("GET", f"{PODS}?labelSelector={JOB_NAME}%3D{self._name}")["items"]
            for pod in (it for it in pods if it["status"]["phase"] in ("Pending", "Running")):
                if "deletionTimestamp" in pod["metadata"]:
                    self._end(pod, 143)
                elif pod["status"]["phase"] == "Pending":
                    self._run(pod)
            if seen != (versions := [it["metadata"]["resourceVersion"] for it in (job, *pods)]):
                seen, since = versions, time.monotonic()
            elif time.monotonic() - since > QUIET_SECONDS and job["status"]:
                running = (it for it in pods if it["status"]["phase"] == "Running")
                return job, sorted(running, key=lambda it: (_index(it) or 0, -_restarts(it)))
            time.sleep(1.5)

    def _take(self, step, pods):
        if "change" in step:
            self._peer.call("PATCH", f"{JOBS}/{self._name}", {"spec": step["change"]})
        elif "restart" in step:
            self._run(pod := pods[step["task"]], _restarts(pod) + 1)
        elif "disrupt" in step:
            self._end(pods[step["task"]], step["disrupt"], [{"type": "DisruptionTarget", "status": "True"}])
        else:
            self._end(pods[step["task"]], step["exit"])

    def record(self):
        rng, steps, answers = Random(self._seed), [], []
        spec, restart_policy = job_scenarios.job_spec(rng)
        self._peer.call("POST", JOBS, job_scenarios.manifest(self._name, spec, restart_policy, nodeName="n1"))
        now = dict(spec)
        while True:
            job, pods = self._settled()
            indexes = [it for it in map(_index, pods) if it is not None]
            answers.append(job_scenarios.compared(job["status"], indexes))
            if {"Complete", "Failed"} & {it["type"] for it in job["status"].get("conditions", ())}:
                break
            assert pods or now.get("suspend"), (self._seed, steps, answers)
            steps.append(step := job_scenarios.next_step(rng, now, restart_policy, len(pods)))
            now |= step.get("change", {})
            self._take(step, pods)
        return {
            "seed": self._seed,
            "spec": spec,
            "restartPolicy": restart_policy,
            "steps": steps,
            "answers": answers,
        }


def _index(pod):
    return int(index) if (index := pod["metadata"].get("annotations", {}).get(JOB_INDEX)) else None


def _restarts(pod):
    return sum(it["restartCount"] for it in pod["status"].get("containerStatuses", ()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=150)
    count = parser.parse_args().scenarios
    with kubernetes.Peer() as peer, ThreadPoolExecutor(40) as pool:
        peer.start_job_controller()
        records = list(pool.map(lambda seed: Scenario(peer, seed).record(), range(count)))
    lines = [{"peer": kubernetes.version()}, *records]
    job_scenarios.ANSWERS.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in lines))
    print(
        f"Recorded {sum(len(it['answers']) for it in records)} answers of {lines[0]['peer']} to {count} jobs."
    )


if __name__ == "__main__":
    main()
