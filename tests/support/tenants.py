"""A project with one of everything, on fake nodes, and the paths that lead to those things."""

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from apps.accounts import actions
from apps.accounts.actors import CLUSTER, Actor
from apps.accounts.models import Membership, Project, Token
from apps.common.errors import parse
from apps.console.base import Page
from apps.deployments.actions import replicas
from apps.deployments.actions import requests as deployments
from apps.deployments.models import Autoscaler
from apps.jobs.actions import controller
from apps.kinds import writing
from apps.kinds.binding import binding_for
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, hosts, pausing, quotas, snapshots, templates, volumes
from apps.sandboxes.models import PriorityClass, Sandbox, Template, Volume
from apps.scheduling.actions import policies
from apps.scheduling.models import DisruptionBudget, Profile, Share
from apps.usage import accounting
from apps.webhooks import actions as webhooks
from apps.webhooks.models import Webhook
from cubespec.deployments import NewDeployment
from cubespec.kinds import by_collection
from cubespec.messages import HostReport
from cubespec.quotas import NewQuota
from cubespec.templates import NewRegistryLogin, NewTemplate
from tests.support.fakes import fake_node, heartbeat, priority_class, report, start_all, submit, vacate
from tests.support.routes import every_route

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"' onfocus=alert(3) data-injected='"


def furnish_cluster():
    fake_node("n1", cpu=16, hypervisor=MARKUP, accelerator_reason=MARKUP)
    fake_node("spare", cpu=1, labels={"role": "spare"})
    priority_class("high", 10, description=MARKUP)
    policies.save_profile(CLUSTER, Profile(name="own", spec={"description": MARKUP}))


class Tenant:
    """Every name begins with the project's, and every free text holds that and markup."""

    def __init__(self, name, schedule):
        self.name, self.text = name, f"{name} {MARKUP}"
        actions.save_project(CLUSTER, project := Project(name=name))
        self.project, self.user = project, User.objects.create(username=f"{name}-owner")
        actions.save_membership(
            CLUSTER, membership := Membership(project=project, user=self.user, role="admin")
        )
        owner = Actor(self.user)
        self.membership, self.token = membership, Token(name=self.text[:100], user=self.user, project=project)
        actions.issue_token(owner, self.token)
        quotas.set_quota(CLUSTER, project, NewQuota(sandboxes=1000))
        login = NewRegistryLogin(registry=f"{name}.invalid", project=name, username=self.text, password="x")
        self.login = templates.save_registry_login(owner, login)
        wish = NewTemplate(name=f"{name}-template", project=name, description=self.text, env={"A": self.text})
        templates.save_template(owner, template := Template(**templates.settings_of(owner, wish)))
        self.template, self.version = template, template.current
        volumes.save_volume(owner, volume := Volume(project=project, name=f"{name}-volume", size=1 << 30))
        self.volume, self.budget = (
            volume,
            DisruptionBudget(project=project, name=f"{name}-budget", max_unavailable=5),
        )
        policies.save_budget(owner, self.budget)
        self._add_deployment(owner)
        self._add_declared(owner)
        self._add_sandboxes(owner, schedule)
        node = Node.objects.get(name="n1")
        held = {"template": template.name, "key": self.version.key, "state": "Failed", "message": self.text}
        heartbeat(node, snapshots=[*node.snapshots, held | {"cpus": 1, "memory": 1, "disk": 1}])

    def _add_deployment(self, owner):
        wish = {"name": f"{self.name}-web", "project": self.name, "sandbox": {"command": [self.text]}}
        self.deployment = deployments.create_deployment(owner, parse(NewDeployment, wish))
        deployments.restart_deployment(owner, self.deployment)
        replicas.sweep()
        names = {"name": f"{self.name}-scaler", "deployment": f"{self.name}-absent"}
        self.autoscaler = Autoscaler(project=self.project, max_replicas=3, **names)
        deployments.save_autoscaler(owner, self.autoscaler)

    def _add_declared(self, owner):
        task = {"command": [self.text], "outputs": [f"/{self.text}"]}
        self.job_request = {"completions": 3, "backoff_limit": 0, "sandbox": task}
        requests = {
            "secrets": {"values": {"key": self.text}},
            "config-maps": {"values": {"key": self.text}},
            "services": {"selector": {"of": self.name}, "ports": [{"port": 80, "name": self.text[:60]}]},
            "stateful-sets": {"replicas": 0, "sandbox": {"command": [self.text]}},
            "jobs": dict(self.job_request),
            "cron-jobs": {"schedule": "@yearly", "job": {"sandbox": {"command": [self.text]}}},
        }
        self.declared = {}
        for collection, fields in requests.items():
            binding = binding_for(kind := by_collection()[collection])
            fields |= {
                "name": f"{self.name}-{kind.name}",
                "project": self.name,
                "annotations": {"a": self.text},
            }
            values = binding.requested(owner, parse(kind.request_model, fields))
            self.declared[collection] = writing.create(owner, binding.model, values)
        self.declared["resource-quotas"] = self.project.quota
        self.declared["shares"] = writing.create(CLUSTER, Share, {"project": self.project, "weight": 2})
        hook = {"name": f"{self.name}-hook", "url": f"https://{self.name}.invalid/", "events": ["job.failed"]}
        self.declared["webhooks"] = writing.create(owner, Webhook, hook | {"project": self.project})
        self._fail_the_job()
        self.delivery = self.declared["webhooks"].deliveries.get()
        attempt = {"at": timezone.now().isoformat(), "seconds": 1, "status": 500, "answer": self.text}
        webhooks.record_attempt(self.delivery, attempt)

    def _fail_the_job(self):
        job = self.declared["jobs"]
        controller.sweep()
        with transaction.atomic():
            changes.fail(changes.locked(job.sandboxes.get()), "Error", self.text)
        controller.sweep()

    def submit(self, role, **fields):
        texts = {"command": [self.text], "env": {"A": self.text}, "annotations": {"a": self.text}}
        return submit(f"{self.name}-{role}", project=self.name, labels={"of": self.name}, **texts | fields)

    def _add_sandboxes(self, owner, schedule):
        self.running, self.paused, failed = (
            self.submit(it, node_name="n1") for it in ("running", "paused", "failed")
        )
        self.waiting = self.submit("waiting", cpu=60)
        self.unbound = self.submit("unbound", scheduler_name="outside")
        schedule()
        start_all()
        contacts = HostReport(contacts=[{"host": self.text, "is_refused": True}])
        hosts.record_hosts(Node.objects.get(name="n1"), self.running.pk, contacts)
        report(failed, "exited", exit_code=1, message=self.text)
        vacate(pausing.pause_sandbox(owner, Sandbox.objects.get(pk=self.paused.pk)))
        self.snapshot = snapshots.take_snapshot(owner, self.paused, f"{self.name}-snapshot")
        accounting.count_ended()

    def path(self, route):
        """The route, for this tenant's things, or for the cluster's."""
        in_api = route.shape.startswith("/api/v1/")
        steps = route.shape.removeprefix("/api/v1").strip("/").split("/")
        kind, verb = steps[0], steps[-1]
        paused = dict.fromkeys(("resume", "boot", "fork", "snapshot", "snapshots", "rollback"), self.paused)
        row = {
            "sandboxes": (paused | {"bind": self.unbound, "binding": self.unbound}).get(verb, self.running),
            "templates": self.version if "templates/versions" in route.shape else self.template,
            "projects": self.project,
            "members": self.membership,
            "users": self.user,
            "tokens": self.token,
            "logins": self.login,
            "volumes": self.volume,
            "snapshots": self.snapshot,
            "budgets": self.budget,
            "disruption-budgets": self.budget,
            "deployments": self.deployment,
            "autoscalers": self.autoscaler,
            **self.declared,
        }.get(kind)
        shared = {
            "nodes": Node.objects.filter(name="n1"),
            "profiles": Profile.objects.filter(name="own"),
            "priority-classes": PriorityClass.objects,
            "events": self.running.events,
            "audit": self.project.audit_entries,
        }
        row = shared[kind].first() if kind in shared else row
        fixed = {
            "project__name": self.name,
            "registry": self.login.registry,
            "delivery": self.delivery.pk,
            "number": 1,
            "pid": 7,
            "port": 80,
        }
        path = route.filled(lambda name: fixed.get(name) or getattr(row, "pk" if name == "id" else name))
        return f"{path}?project={self.name}{'&path=x' if kind == 'sandboxes' else ''}" if in_api else path


def pages():
    return [it for it in every_route() if isinstance(it.view, type) and issubclass(it.view, Page)]
