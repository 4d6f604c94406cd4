from datetime import timedelta

import pytest
from django.utils import timezone

from apps.deployments.actions import autoscaling, replicas
from apps.deployments.models import Autoscaler, Deployment
from apps.deployments.recommending import recommend
from apps.sandboxes.models import Sandbox
from tests.support.fakes import fake_node, heartbeat, start_all


@pytest.fixture
def scaled(api, schedule):
    """Makes a deployment and its autoscaler. The result turns each replica's CPU use into a count."""
    node = fake_node("n1")

    def under_load(millicores):
        replicas.sweep()
        schedule()
        start_all()
        running = Sandbox.objects.filter(state="Running")
        running.update(ready_at=timezone.now() - timedelta(minutes=1))
        heartbeat(node, sandboxes={it.pk: {"cpu": millicores} for it in running})
        Autoscaler.objects.update(due_at=timezone.now())
        autoscaling.sweep()
        return Deployment.objects.get().replicas

    def make(count=2, sandbox=None, **fields):
        sandbox = sandbox or {"requests": {"cpu": "200m"}}
        api.post("/api/v1/deployments/", {"name": "web", "replicas": count, "sandbox": sandbox})
        wish = {"name": "h", "deployment": "web", "max_replicas": 12, **fields}
        assert api.post("/api/v1/autoscalers/", wish).status_code == 201
        return under_load

    return make


def test_it_follows_the_load_by_steps_and_within_its_bounds(scaled):
    under_load = scaled(target_utilization=50, min_replicas=2, scale_down_window=0)
    assert [under_load(it) for it in (105, 150, 900, 900, 50, 0)] == [2, 3, 7, 12, 6, 2]
    assert "That calls for 0, but min_replicas is 2." in Autoscaler.objects.get().message


def test_it_shrinks_only_after_its_window(scaled):
    under_load = scaled(4, target_millicores=100)
    assert under_load(25) == 4
    Autoscaler.objects.update(recommendations=[[timezone.now().timestamp() - 301, 4]])
    assert under_load(25) == 1


@pytest.mark.parametrize(
    ("fields", "count", "words"),
    [
        ({"sandbox": {"default_requests": False}}, 2, "requests no CPU"),
        ({"count": 0}, 0, "turns autoscaling off"),
        ({"deployment": "other"}, 2, "There is no deployment other"),
    ],
)
def test_it_says_why_it_does_nothing(scaled, fields, count, words):
    assert scaled(**fields)(900) == count
    assert words in Autoscaler.objects.get().message


def test_a_deployment_has_one_autoscaler(api, scaled):
    scaled()
    answer = api.post("/api/v1/autoscalers/", {"name": "again", "deployment": "web", "max_replicas": 2})
    assert (answer.status_code, "Another autoscaler" in answer.json()["message"]) == (409, True)


def test_replicas_without_a_measure_speak_against_a_change():
    assert recommend(4, [1.5, 1.5], unready=2) == 4
    assert recommend(4, [3, 3], unready=2) == 6
    assert recommend(4, [0.1, 0.1], unmeasured=2) == 3
