"""The control plane's Celery application."""

import os

from celery import Celery
from django.conf import settings

from cubespec.broker import celery_settings

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "cubeweb.settings")

SWEEP_SECONDS = settings.SWEEP_INTERVAL.total_seconds()

app = Celery("cubeweb")
app.conf.update(
    celery_settings(settings.BROKER_URL),
    task_default_queue="control",
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        "sweep": {"task": "scheduling.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 10}},
        "deployments": {"task": "deployments.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 10}},
        "builds": {"task": "builds.sweep", "schedule": 2 * SWEEP_SECONDS, "options": {"expires": 10}},
        "versions": {"task": "builds.prune", "schedule": 600 * SWEEP_SECONDS},
        "prune": {"task": "scheduling.prune", "schedule": 60 * SWEEP_SECONDS},
        # Beside the builds, where a store that hangs does not hold up the scheduler.
        "store": {
            "task": "scheduling.prune_store",
            "schedule": 60 * SWEEP_SECONDS,
            "options": {"queue": "builds", "expires": 60},
        },
    },
)
app.set_default()
app.autodiscover_tasks()
