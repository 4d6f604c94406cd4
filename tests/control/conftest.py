"""The control plane in this process, on SQLite and a real Redis, with fake nodes."""

import contextlib
import importlib
import socket
import subprocess
import threading

import pytest
import redis
import uvicorn
from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from rest_framework.test import APIClient

from apps.accounts import actions
from apps.accounts.actors import CLUSTER
from apps.accounts.models import Membership, Project, Token
from apps.sandboxes.models import Template
from apps.scheduling import passes
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView, shared_view
from apps.scheduling.waking import SCHEDULE_TASK
from cubeweb import serve
from cubeweb.home import BROKER_SOCKET
from cubeweb.local import services
from tests.support.fakes import fresh, start_all, submit
from tests.support.waiting import until


@pytest.fixture(scope="session", autouse=True)
def broker():
    command = services.broker(settings.SOCKETS_FOLDER).command()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        until((settings.SOCKETS_FOLDER / BROKER_SOCKET).exists)
        yield
        process.terminate()


@pytest.fixture(autouse=True)
def new_cluster(db):
    """Tests that commit empty the database, so what the migrations put there is put back."""
    importlib.import_module("apps.accounts.migrations.0002_default_project").add_default_project(apps, None)
    templates = importlib.import_module("apps.sandboxes.migrations.0002_built_in_templates")
    templates.add_built_in_templates(apps, None)
    importlib.import_module("apps.sandboxes.migrations.0007_warm_pools").give_base_a_pool(apps, None)
    if not Template.objects.filter(name="docker").exists():
        importlib.import_module("apps.sandboxes.migrations.0010_docker_template").add_docker(apps, None)
    shared_view.forget()


def settle(scheduler):
    for _ in range(100):
        if not scheduler.run_pass():
            return
    raise AssertionError("the scheduler never comes to rest")


@pytest.fixture
def scheduler():
    return Scheduler(ClusterView(), seed=0)


@pytest.fixture
def schedule(scheduler):
    return lambda: settle(scheduler)


def caller(username, project="default", *, role=None, scope="write", **token_fields):
    """A client with a token. With no role, its user is an operator."""
    project, _ = Project.objects.get_or_create(name=project)
    user, _ = User.objects.get_or_create(username=username, is_superuser=not role, is_staff=not role)
    if role:
        Membership.objects.get_or_create(user=user, project=project, role=role)
    token = Token(name="test", user=user, project=project, scope=scope, **token_fields)
    client = APIClient(headers={"Authorization": f"Bearer {actions.issue_token(CLUSTER, token)}"})
    client.default_format, client.user, client.token = "json", user, token
    return client


@pytest.fixture
def api():
    return caller("operator", scope="operator")


@pytest.fixture
def wakes(django_capture_on_commit_callbacks):
    """Asserts that the block puts a pass on the scheduler's queue."""

    @contextlib.contextmanager
    def block():
        with redis.Redis(unix_socket_path=str(settings.SOCKETS_FOLDER / BROKER_SOCKET)) as queues:
            queues.flushall()
            with django_capture_on_commit_callbacks(execute=True):
                yield
            assert any(SCHEDULE_TASK.encode() in message for message in queues.lrange("control", 0, -1))

    return block


@pytest.fixture
def during_the_next_pass(monkeypatch):
    """Run something once, after a pass has planned and before it commits."""

    def arrange(interruption):
        def commit(*arguments):
            monkeypatch.undo()
            interruption()
            return passes.commit(*arguments)

        monkeypatch.setattr(passes, "commit", commit)

    return arrange


@pytest.fixture
def running(schedule):
    def start(*args, **kwargs):
        sandbox = submit(*args, **kwargs)
        schedule()
        start_all()
        assert fresh(sandbox).state == "Running"
        return sandbox

    return start


def browser_of(user):
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def browser(api):
    return browser_of(api.user)


@pytest.fixture
def server(transactional_db):
    """The address of the real ASGI application, served by a thread of this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = uvicorn.Server(serve.configuration())
        thread = threading.Thread(target=served.run, args=[[listener]])
        thread.start()
        until(lambda: served.started)
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        served.should_exit = True
        thread.join()
