"""Celery's settings, alike for the control plane and the nodes. Every message is a hint that may be lost."""

from typing import Any


def celery_settings(broker_url: str) -> dict[str, Any]:
    return {
        "broker_url": broker_url,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        # kombu has no timeouts of its own, and a hint is not worth holding up a request for.
        "broker_transport_options": {"socket_timeout": 5, "max_retries": 0},
        "task_publish_retry_policy": {"max_retries": 1, "interval_start": 0},
        "task_ignore_result": True,
        "accept_content": ["json"],
        "worker_enable_remote_control": False,
        "worker_hijack_root_logger": False,
        "worker_prefetch_multiplier": 64,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
    }
