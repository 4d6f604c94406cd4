"""`/metrics`, for Prometheus."""

import contextlib
from collections.abc import Iterator
from itertools import accumulate

import redis
from django.db.models import Count, Min, Sum
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts.models import Project, Scope
from apps.common import metrics
from apps.common.errors import Forbidden
from apps.deployments.models import StatefulSet
from apps.jobs.models import CronJob, Job
from apps.nodes.models import Node
from apps.sandboxes.models import Blob, HeldState, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling.models import BindingLock, Share
from apps.scheduling.shares import standings
from apps.secrets.models import ConfigMap, Secret
from apps.services.models import Service
from apps.usage.models import DailyUsage
from apps.webhooks.models import Delivery, Webhook
from cubespec.resources import CPU, MEMORY

LATENCIES = {
    "scheduling": "From joining the queue to being bound to a node.",
    "start": "From joining the queue to running, for starts and resumes.",
}
UNITS = {CPU: ("cpu_cores", 1000), MEMORY: ("memory_bytes", 1)}


def _sandboxes() -> Iterator[Metric]:
    by_state = GaugeMetricFamily("cubeweb_sandboxes", "Sandboxes, by state.", labels=["project", "state"])
    living = Sandbox.objects.filter(state__in=set(State) - {State.DELETED}).order_by()
    for project, state, count in living.values_list("project__name", "state").annotate(Count("state")):
        by_state.add_metric([project, state], count)
    yield by_state
    queue = living.filter(state=State.PENDING).aggregate(depth=Count("*"), since=Min("queued_at"))
    yield GaugeMetricFamily("cubeweb_queue_depth", "Sandboxes that wait for a node.", queue["depth"])
    longest = (timezone.now() - queue["since"]).total_seconds() if queue["since"] else 0
    yield GaugeMetricFamily("cubeweb_queue_longest_wait_seconds", "Of those that wait now.", longest)
    stored = Blob.objects.aggregate(total=Sum("size", default=0))["total"]
    yield GaugeMetricFamily("cubeweb_store_bytes", "Paused state, snapshots and images.", stored)
    yield GaugeMetricFamily(
        "cubeweb_held_states", "Saved states that only their nodes have so far.", HeldState.objects.count()
    )
    asleep = living.filter(idle_since__isnull=False, state=State.PAUSED).count()
    yield GaugeMetricFamily(
        "cubeweb_sleeping_sandboxes", "Those that are paused only as they are idle.", asleep
    )
    if swept := BindingLock.objects.values_list("swept_at", flat=True).first():
        yield GaugeMetricFamily(
            "cubeweb_sweep_timestamp_seconds", "About when a scheduler last swept.", swept.timestamp()
        )


def _objects() -> Iterator[Metric]:
    family = GaugeMetricFamily("cubeweb_objects", "Other objects, by kind.", labels=["project", "kind"])
    for model in (Secret, ConfigMap, Service, StatefulSet, CronJob, Webhook):
        for project, count in model.objects.order_by().values_list("project__name").annotate(Count("pk")):
            family.add_metric([project, model.__name__], count)
    yield family


def _jobs() -> Iterator[Metric]:
    family = GaugeMetricFamily("cubeweb_jobs", "Jobs, by state.", labels=["project", "state"])
    jobs = Job.objects.filter(deleted=False).order_by()
    for project, state, count in jobs.values_list("project__name", "state").annotate(Count("pk")):
        family.add_metric([project, state], count)
    yield family


def _shares() -> Iterator[Metric]:
    found = standings() if Share.objects.exists() else {}
    names = dict(Project.objects.filter(pk__in=list(found)).values_list("pk", "name"))
    for position, (unit, divisor) in enumerate(UNITS.values()):
        family = GaugeMetricFamily(
            f"cubeweb_share_{unit}", "Guaranteed, used and borrowed.", labels=["project", "kind"]
        )
        for pk, name in names.items():
            amounts = {
                "guaranteed": found[pk].share.guarantee,
                "used": found[pk].used,
                "borrowed": found[pk].borrowed,
            }
            for kind, amount in amounts.items():
                family.add_metric([name, kind], amount[position] / divisor)
        yield family


def _nodes() -> Iterator[Metric]:
    nodes = list(Node.objects.defer("snapshots", "sandbox_usage", "sandbox_consumption"))
    state = GaugeMetricFamily(
        "cubeweb_node_state", "1 while a node is in that state.", labels=["node", "state"]
    )
    for node in nodes:
        states = {"ready": node.ready, "cordoned": node.cordoned, "draining": node.drain_started_at}
        states |= {"memory_pressure": node.memory_pressure_until, "disk_pressure": node.disk_pressure_until}
        for name, holds in states.items():
            state.add_metric([node.name, name], bool(holds))
    yield state
    held = Sandbox.objects.filter(state__in=HOLDING_ROOM).order_by().values("node")
    requested = {it["node"]: it for it in held.annotate(cpu=Sum("cpu_request"), memory=Sum("memory_request"))}
    for resource, (unit, divisor) in UNITS.items():
        family = GaugeMetricFamily(
            f"cubeweb_node_{unit}", "Allocatable, requested and used.", labels=["node", "kind"]
        )
        for node in nodes:
            amounts = {
                "allocatable": node.allocatable,
                "requested": requested.get(node.pk, {}),
                "used": node.usage,
            }
            for kind, resources in amounts.items():
                family.add_metric([node.name, kind], resources.get(resource, 0) / divisor)
        yield family


def _webhooks() -> Iterator[Metric]:
    family = GaugeMetricFamily(
        "cubeweb_webhook_deliveries", "Those that are kept, by state.", labels=["project", "state"]
    )
    rows = Delivery.objects.order_by().values_list("webhook__project__name", "state")
    for project, state, count in rows.annotate(Count("pk")):
        family.add_metric([project, state], count)
    yield family


def _usage() -> Iterator[Metric]:
    today = DailyUsage.objects.filter(day=timezone.now().date()).order_by().values_list("project_name")
    family = GaugeMetricFamily(
        "cubeweb_cpu_seconds_today", "Since midnight in UTC.", labels=["project", "kind"]
    )
    for project, requested, used in today.annotate(Sum("cpu_requested"), Sum("cpu_used")):
        family.add_metric([project, "requested"], requested)
        family.add_metric([project, "used"], used)
    yield family


def _tallies() -> Iterator[Metric]:
    totals = metrics.totals()
    yield CounterMetricFamily("cubeweb_preemptions", "Sandboxes that were preempted.", totals["preemptions"])
    yield CounterMetricFamily("cubeweb_moves", "Sandboxes that were moved to make room.", totals["moves"])
    yield CounterMetricFamily("cubeweb_sleeps", "Idle sandboxes that were told to sleep.", totals["sleeps"])
    yield CounterMetricFamily("cubeweb_checkpoints", "Checkpoints that were stored.", totals["checkpoints"])
    entered = CounterMetricFamily(
        "cubeweb_sandbox_transitions", "By the state that was entered.", labels=["state"]
    )
    for state in State:
        entered.add_metric([state], totals[f"entered {state}"])
    yield entered
    for name, meaning in LATENCIES.items():
        counts = accumulate(totals[f"{name} {number}"] for number in range(len(metrics.BUCKETS)))
        buckets = list(zip(map(floatToGoString, metrics.BUCKETS), counts, strict=True))
        yield HistogramMetricFamily(
            f"cubeweb_{name}_latency_seconds", meaning, buckets, totals[f"{name} sum"]
        )


class ClusterCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _sandboxes()
        yield from _objects()
        yield from _jobs()
        yield from _shares()
        yield from _nodes()
        yield from _webhooks()
        yield from _usage()
        with contextlib.suppress(redis.RedisError):  # The rest is wanted most while something is down.
            yield from _tallies()


class MetricsView(APIView):
    schema = None

    def get(self, request: Request) -> HttpResponse:
        if not request.user.is_superuser or getattr(request.auth, "scope", None) == Scope.WRITE:
            raise Forbidden("Metrics take an operator's token, with the scope `read` or `operator`.")
        return HttpResponse(generate_latest(ClusterCollector()), content_type=CONTENT_TYPE_LATEST)
