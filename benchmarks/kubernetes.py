"""The peer: kube-scheduler or the job controller, with the API server and etcd, on loopback.

Its client's rate limit is raised. Two admission plugins that need a controller manager are off. All else is
at its defaults.
"""

import contextlib
import json
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.waiting import until

PROGRAMS = Path(sys.prefix, "kube-scheduler/bin")
BOUND = r'scheduler_schedule_attempts_total\{[^}]*result="scheduled"\}'
ALGORITHM = "scheduler_scheduling_algorithm_duration_seconds"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def version():
    return subprocess.check_output([PROGRAMS / "kube-scheduler", "--version"], text=True).strip()


class Peer(contextlib.ExitStack):
    def __enter__(self):
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._token, self._processes = secrets.token_hex(16), {}
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            "etcd",
            data_dir=self._folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        pem = Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()
        key = self._file("key.pem", rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode())
        self._api = self._serve(
            "kube-apiserver",
            etcd_servers=clients,
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.0.0.0/24",
            service_account_issuer="https://peer.invalid",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            token_auth_file=self._file("tokens.csv", f"{self._token},peer,1,system:masters\n"),
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        )
        until(lambda: self._read(self._api, "/api/v1/namespaces/default"), 120, 0.5)
        return self

    def _file(self, name, text):
        (path := self._folder / name).write_text(text)
        return path

    def _launch(self, program, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        log = self.enter_context((self._folder / f"{program}.log").open("w"))
        process = subprocess.Popen([PROGRAMS / program, *flags], stdout=log, stderr=log, env={})
        self.enter_context(process)
        self.callback(process.kill)
        self._processes[program] = process

    def _serve(self, program, **options):
        port = free_port()
        self._launch(
            program, bind_address="127.0.0.1", secure_port=port, cert_dir=self._folder / program, **options
        )
        headers = {"Authorization": f"Bearer {self._token}"}
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}", headers=headers, verify=False, trust_env=False, timeout=120
        )
        return self.enter_context(client)

    def _read(self, client, path):
        for program, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"{program}.log").read_text()[-2000:]
        with contextlib.suppress(httpx.HTTPError):
            return client.get(path).raise_for_status().text
        return ""

    def create(self, path, objects):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda it: self._api.post(f"/api/v1/{path}", json=it).raise_for_status(), objects))

    def call(self, method, path, body=None):
        """A PATCH merges. Returns None for what is gone."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._api.request(method, path, json=body, headers={"Content-Type": kind})
        assert answer.is_success or answer.status_code == 404, answer.text
        return answer.json() if answer.is_success else None

    def start_job_controller(self):
        self._launch(
            "kube-controller-manager",
            kubeconfig=self._access_file(),
            controllers="job",
            leader_elect="false",
            secure_port=0,
            kube_api_qps=5000,
            kube_api_burst=5000,
        )

    def _access_file(self):
        server = {"server": str(self._api.base_url), "insecure-skip-tls-verify": True}
        access = {
            "clusters": [{"name": "peer", "cluster": server}],
            "users": [{"name": "peer", "user": {"token": self._token}}],
            "contexts": [{"name": "peer", "context": {"cluster": "peer", "user": "peer"}}],
            "current-context": "peer",
        }
        return self._file("access.json", json.dumps(access))

    def _start_scheduler(self):
        connection = {"kubeconfig": str(self._access_file()), "qps": 50_000, "burst": 50_000}
        config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        path = self._file("scheduler.json", json.dumps(config | {"clientConnection": connection}))
        scheduler = self._serve("kube-scheduler", config=path, authorization_always_allow_paths="/metrics")
        del scheduler.headers["Authorization"]
        return scheduler

    def bind(self, count):
        """Pods bound in a second, and the mean seconds of a decision. Its start is left out of the time."""
        scheduler, metrics = self._start_scheduler(), ""

        def figure(pattern):
            return float(found[1]) if (found := re.search(f"^{pattern} (.*)", metrics, re.MULTILINE)) else 0

        def bound():
            nonlocal metrics
            metrics = self._read(scheduler, "/metrics")
            return figure(BOUND)

        first, began = until(bound, 120, 0.1), time.perf_counter()
        until(lambda: bound() >= count, 900, 0.25)
        rate = (count - first) / (time.perf_counter() - began)
        waiting = self._read(self._api, "/api/v1/pods?fieldSelector=spec.nodeName%3D")
        assert not json.loads(waiting)["items"]
        return rate, figure(f"{ALGORITHM}_sum") / figure(f"{ALGORITHM}_count")
