"""The control plane's Celery application. Every message is a hint that may be lost."""

import os
import sys

from celery import Celery
from celery.signals import task_postrun
from django.conf import settings

from apps.common.database import finish_work

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "cubeweb.settings")

SWEEP_SECONDS = settings.SWEEP_INTERVAL.total_seconds()


def _beside_builds(task: str, sweeps: int) -> dict[str, object]:
    """For work that may be slow, and must not hold up the scheduler."""
    return {"task": task, "schedule": sweeps * SWEEP_SECONDS, "options": {"queue": "builds", "expires": 60}}


_search_path = list(sys.path)
app = Celery("cubeweb")
sys.path[:] = _search_path  # Celery puts the working folder first, where a user's files would hide modules.
app.conf.update(
    broker_url=settings.REDIS_URL.replace("unix://", "redis+socket://"),
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # kombu has no timeouts of its own, and a hint is not worth holding up a request for.
    broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 5, "max_retries": 0},
    task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
    task_ignore_result=True,
    CELERY_DB_REUSE_MAX=1 << 60,  # It would close the database after each task; `finish_work` knows better.
    accept_content=["json"],
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=64,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    task_default_queue="control",
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        "sweep": {"task": "scheduling.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 10}},
        "deployments": {"task": "deployments.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 10}},
        "jobs": {"task": "jobs.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 10}},
        "builds": {"task": "builds.sweep", "schedule": 2 * SWEEP_SECONDS, "options": {"expires": 10}},
        "versions": {"task": "builds.prune", "schedule": 600 * SWEEP_SECONDS},
        "prune": {"task": "scheduling.prune", "schedule": 60 * SWEEP_SECONDS},
        "store": _beside_builds("scheduling.prune_store", 60),
        "store check": _beside_builds("scheduling.check_store", 600),
        "deliveries": _beside_builds("webhooks.send", 2),
        "old deliveries": _beside_builds("webhooks.prune", 60),
        "ended runs": _beside_builds("usage.count_ended", 3),
        "running": _beside_builds("usage.count_running", 30),
    },
)
task_postrun.connect(finish_work)
app.set_default()
app.autodiscover_tasks()
