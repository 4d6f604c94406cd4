from cubespec.kinds.base import FROM_REQUEST, Kind
from cubespec.kinds.columns import age_of, pairs

EVENTS = (
    "job.completed",
    "job.failed",
    "sandbox.started",
    "sandbox.succeeded",
    "sandbox.failed",
    "sandbox.restarted",
    "sandbox.preempted",
    "sandbox.evicted",
    "sandbox.paused",
    "sandbox.resumed",
    "sandbox.deleted",
)

KIND = Kind(
    name="webhook",
    collection="webhooks",
    aliases="",
    columns={
        "NAME": "name",
        "URL": "url",
        "EVENTS": lambda it: ",".join(it["events"]),
        "PAUSED": "paused",
        "AGE": age_of,
    },
    wide_columns={"SELECTOR": lambda it: pairs(it["selector"])},
    in_project=True,
    request="cubespec.webhooks:NewWebhook",
    readers={"Webhook": FROM_REQUEST},
)
