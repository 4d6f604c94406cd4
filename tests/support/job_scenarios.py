"""Seeded jobs, and what is compared of them. `benchmarks/job_controller.py` records Kubernetes' answers."""

from pathlib import Path

ANSWERS = Path(__file__).with_name("job_answers.jsonl")
EXIT_CODES = (1, 2, 42)


def _failure_rule(rng, per_index):
    action = rng.choice(["FailJob", "Ignore", "Count", *["FailIndex"] * 2 * per_index])
    if rng.random() < 0.3:
        return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}
    values = sorted(rng.sample(EXIT_CODES, rng.randint(1, 2)))
    return {
        "action": action,
        "onExitCodes": {"operator": rng.choice(["In", "In", "NotIn"]), "values": values},
    }


def _success_rule(rng, completions):
    indexes = sorted(rng.sample(range(completions), rng.randint(1, completions)))
    listed, count = (
        {"succeededIndexes": ",".join(map(str, indexes))},
        {"succeededCount": rng.randint(1, len(indexes))},
    )
    return rng.choice([listed, count, listed | count])


def job_spec(rng):
    """Without its template. Returns the restart policy too."""
    completions, shape = rng.randint(1, 7), rng.choice(["one", "count", "count", "queue", *["indexed"] * 6])
    spec = {} if shape == "one" else {"parallelism": rng.randint(1, 4)}
    spec |= {"completions": completions} if shape in ("count", "indexed") else {}
    spec |= {"completionMode": "Indexed"} if shape == "indexed" else {}
    if per_index := shape == "indexed" and rng.random() < 0.55:
        spec["backoffLimitPerIndex"] = rng.randint(0, 2)
        spec |= {"maxFailedIndexes": rng.randint(0, min(2, completions))} if rng.random() < 0.4 else {}
    if rng.random() < (0.2 if per_index else 0.8):
        spec["backoffLimit"] = rng.randint(0, 4)
    if shape == "indexed" and rng.random() < 0.35:
        spec["successPolicy"] = {"rules": [_success_rule(rng, completions) for _ in range(rng.randint(1, 2))]}
    spec |= {"suspend": True} if rng.random() < 0.1 else {}
    if not per_index and rng.random() < 0.2:
        return spec, "OnFailure"
    if rng.random() < 0.5:
        spec["podFailurePolicy"] = {
            "rules": [_failure_rule(rng, per_index) for _ in range(rng.randint(1, 3))]
        }
    return spec, "Never"


def next_step(rng, spec, restart_policy, active):
    """`task` is a position among the active ones, by index and then by the most restarts."""
    if spec.get("suspend"):
        return {"change": {"suspend": False}}
    task, luck = rng.randrange(active), rng.random()
    if luck < 0.04 and "parallelism" in spec:
        return {"change": {"parallelism": spec["parallelism"] + 1}}
    if luck < 0.06:
        return {"change": {"activeDeadlineSeconds": 1}}
    if luck < 0.58:
        return {"task": task, "exit": 0}
    if restart_policy == "OnFailure":
        return {"task": task, "restart": 1}
    return {"task": task, "disrupt": 137} if luck < 0.66 else {"task": task, "exit": rng.choice(EXIT_CODES)}


def manifest(name, spec, restart_policy, **pod):
    container = {"name": "main", "image": "base", "command": ["work"]}
    template = {"spec": {"restartPolicy": restart_policy, "containers": [container], **pod}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": spec | {"template": template},
    }


def compared(status, running_indexes):
    return {
        "counts": [status.get(name, 0) for name in ("active", "succeeded", "failed")],
        "indexes": [running_indexes, status.get("completedIndexes", ""), status.get("failedIndexes", "")],
        "conditions": [f"{it['type']}={it['status']} {it['reason']}" for it in status.get("conditions", ())],
    }
