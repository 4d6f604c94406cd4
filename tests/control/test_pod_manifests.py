"""What each part of a Kubernetes manifest becomes, and what is said about the parts that become nothing."""

import pytest
import yaml

from apps.deployments.models import Autoscaler
from apps.sandboxes.models import Sandbox
from tests.support.manifests import apply, claim, deployment, manifest, pod, refusal, send

TYPED = """
kind: Pod
metadata:
  name: p
  labels: {approved: yes, version: 1.10, zip: 007}  # Größe, 大小
spec:
  containers:
    - image: base
      command: [sleep, 1.50]
      env: [{name: DEBUG, value: off}]
      resources: {limits: &size {cpu: 1, memory: 256Mi}, requests: *size}
"""


def autoscaler(**spec):
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 3}
    return manifest("HorizontalPodAutoscaler", "h", target | spec)


def metric(name="cpu", **target):
    return {"type": "Resource", "resource": {"name": name, "target": target}}


def test_a_bare_pod_has_kubernetes_defaults(api):
    apply(api, pod())
    sandbox = Sandbox.objects.get()
    assert (sandbox.qos, sandbox.requests, sandbox.limits["memory"]) == ("BestEffort", {}, 512 << 20)
    assert (sandbox.restart_policy, sandbox.lifetime, sandbox.on_eviction) == ("Always", None, "Pause")


def test_a_pod_becomes_a_sandbox(api):
    container = {
        "command": ["echo", "$(B)", "$$(B)", "$(NONE)", "$$", "$HOME"],
        "args": ["last"],
        "env": [{"name": "A", "value": "a$(B)"}, {"name": "B", "value": "$(A)b"}, {"name": "EMPTY"}],
        "workingDir": "/tmp",
        "ports": [{"name": "http", "containerPort": 80}, {"containerPort": 81, "hostPort": 8081}],
        "readinessProbe": {"httpGet": {"port": "http"}},
        "securityContext": {"runAsUser": 5},
        "volumeMounts": [{"name": "d", "mountPath": "/d", "subPath": "s"}, {"name": "e", "mountPath": "/e"}],
    }
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": "data", "readOnly": True}}, {"name": "e"}]
    spec = {
        "activeDeadlineSeconds": 60,
        "securityContext": {"runAsUser": 4, "runAsGroup": 6},
        "volumes": volumes,
    }
    wish = pod("p", container, **spec)
    wish["metadata"]["annotations"] = {"cubeweb/on-eviction": "Terminate"}
    apply(api, claim(), wish)
    sandbox = Sandbox.objects.get()
    assert sandbox.command == ["echo", "a$(B)b", "$(B)", "$(NONE)", "$", "$HOME", "last"]
    assert sandbox.env.items() >= {"A": "a$(B)", "B": "a$(B)b", "EMPTY": ""}.items()
    assert (sandbox.user, sandbox.workdir, sandbox.lifetime, sandbox.on_eviction) == (
        "5:6",
        "/tmp",
        60,
        "Terminate",
    )
    assert sandbox.probes == {"readiness": {"httpGet": {"port": 80}}}
    assert sandbox.placement == {"host_ports": [{"hostPort": 8081, "containerPort": 81}]}
    assert sandbox.mounts == [
        {"path": "/d", "volume": "data", "sub_path": "s", "read_only": True},
        {"path": "/e", "volume": None, "sub_path": "", "read_only": False},
    ]


def test_an_image_names_a_template_or_what_one_is_built_from(api):
    template = manifest("Template", "site", {"image": "registry.invalid/site:1"})
    apply(api, template, pod("a", {"image": "site:latest"}), pod("b", {"image": "registry.invalid/site:1"}))
    assert [str(it.template_version) for it in Sandbox.objects.all()] == ["site:1"] * 2


@pytest.mark.parametrize(
    "saved",
    [
        TYPED.encode("utf-8-sig"),
        TYPED.replace("\n", "\r\n").encode("utf-16"),
        f"---\n---\n{TYPED}\n---\n...\n".encode(),
        TYPED.replace("cpu: 1", 'cpu: "1"').encode(),
        TYPED.replace("cpu: 1", "cpu: 1000m").encode("utf-32-be"),
    ],
    ids=["bom", "powershell", "empty documents", "quoted", "no mark"],
)
def test_text_stays_as_typed_however_the_file_was_saved(api, saved):
    apply(api, saved)
    sandbox = Sandbox.objects.get()
    assert sandbox.labels == {"approved": "yes", "version": "1.10", "zip": "007"}
    assert (sandbox.command, sandbox.env["DEBUG"], sandbox.qos) == (["sleep", "1.50"], "off", "Guaranteed")
    assert apply(api, TYPED) == ["unchanged"]


def test_each_field_without_a_meaning_gets_a_warning(api):
    container = {"terminationMessagePath": "/end", "securityContext": {"privileged": True}, "tty": False}
    wish = pod(
        "p", container, serviceAccountName="x", hostNetwork=False, volumes=[{"name": "c", "configMap": {}}]
    )
    answer = send(
        api, wish, manifest("Service", "s", {"type": "ExternalName"}), claim(storageClassName="fast")
    ).json()
    assert len(answer["objects"]) == 2
    assert sorted(it.split(": ")[1] for it in answer["warnings"]) == [
        "kind",
        "spec.containers[0].securityContext.privileged",
        "spec.containers[0].terminationMessagePath",
        "spec.serviceAccountName",
        "spec.storageClassName",
        "spec.volumes[0]",
    ]


def test_a_long_grace_period_is_shortened_with_a_warning(api):
    [warning] = send(api, pod(terminationGracePeriodSeconds=1800)).json()["warnings"]
    assert "terminationGracePeriodSeconds: is shortened to 600 seconds" in warning
    assert Sandbox.objects.get().grace_period == 600


def mounting(**volume):
    return pod("p", {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}, volumes=[{"name": "v", **volume}])


BOMB = [{"name": "A", "value": "x"}] + [{"name": "A", "value": "$(A)" * 10}] * 30


@pytest.mark.parametrize(
    ("wish", "marked_line", "words"),
    [
        (pod(containers=[{"image": "base"}, {"image": "side"}]), "image: side", "a second container"),
        (pod(initContainers=[{"image": "base"}]), "initContainers", "not supported"),
        (pod(hostNetwork=True), "hostNetwork", "shares nothing with its node"),
        (pod(hostname="other"), "hostname", "host name is its name"),
        (pod(priority=5), "priority", "name one in priorityClassName"),
        (pod(nodeSelecter={}), "nodeSelecter", "did you mean nodeSelector?"),
        (pod(restartPolicy="never"), "restartPolicy", "'Never'"),
        (pod(terminationGracePeriodSeconds=-1), "terminationGrace", "0"),
        (pod("p", {"comand": []}), "comand", "did you mean command?"),
        (pod("p", {"command": "ls -l"}), "command", "expected a list"),
        (
            pod("p", {"env": [{"name": "A", "valueFrom": {"a": "b"}}]}),
            "valueFrom",
            "give one of secretKeyRef",
        ),
        (pod("p", {"env": BOMB}), "$(A)", "variables expand to more than"),
        (pod("p", {"resources": {"limits": {"cpu": 1, "memory": "1Ki"}}}), "1Ki", "is not from"),
        (
            pod("p", {"resources": {"limits": {"cpu": 1}, "requests": {"cpu": 2}}}),
            "cpu: 2",
            "above its limit",
        ),
        (pod("p", {"readinessProbe": {"tcpSocket": {"port": "web"}}}), "port: web", "no port named 'web'"),
        (pod("p", {"livenessProbe": {"grpc": {"port": 1}}}), "grpc", "use exec, tcpSocket or httpGet"),
        (pod("p", {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}), "name: v", "there is no volume 'v'"),
        (mounting(hostPath={"path": "/"}), "hostPath", "use one of persistentVolumeClaim"),
        (mounting(configMap={}), "configMap", "name: is required"),
        (
            manifest("Sandbox", "s", {"mounts": [{"volume": "x", "path": "/x"}]}),
            "mounts",
            "has no volume 'x'",
        ),
        (deployment(container={"image": "a b"}), "image", "is not an image reference"),
        (deployment(replicas=-1), "replicas", "greater than or equal to 0"),
        (deployment(strategy={"rollingUpdate": {"maxSurge": "x%"}}), "maxSurge", "a share such as"),
        (deployment(selector={"matchLabels": {"a": "b"}}), "spec", "must select the labels"),
        (claim(accessModes=["ReadWriteOncePod"]), "ReadWriteOncePod", "can share a volume"),
        (claim(size="1Ki"), "storage", "must be from"),
        (autoscaler(minReplicas=4), "spec", "minReplicas is above maxReplicas"),
        (autoscaler(metrics=[metric("memory")]), "memory", "follows CPU use"),
        (manifest("PriorityClass", "a"), "kind", "value: is required"),
        (
            manifest("Sandbox", "s", {"restart_policy": "Never"}),
            "restart_policy",
            "did you mean restartPolicy?",
        ),
        (manifest("Sandbox", "s", {"mounts": [{"path": "x"}]}), "path", "must be an absolute path"),
        (manifest("Sandbox", "s", apiVersion="cubeweb/v2"), "apiVersion", "reads only cubeweb/v1"),
        (manifest("Deploymnet", "d"), "kind", "did you mean Deployment?"),
        (manifest("DaemonSet", "j"), "kind", "use a Deployment"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_refusal_names_the_line(api, wish, marked_line, words):
    text = yaml.safe_dump(wish, sort_keys=False)
    message = refusal(api, text, status=413 if "expand to more" in words else 400)
    assert words in message
    assert marked_line in text.splitlines()[int(message.split(":")[1]) - 1]


@pytest.mark.parametrize(
    ("spec", "targets"),
    [
        ({"targetCPUUtilizationPercentage": 50}, (50, None)),
        ({"metrics": [metric(type="Utilization", averageUtilization=60)]}, (60, None)),
        ({"metrics": [metric(type="AverageValue", averageValue="0.5")]}, (None, 500)),
    ],
)
def test_both_versions_of_an_autoscaler(api, spec, targets):
    apply(api, autoscaler(**spec))
    assert Autoscaler.objects.values_list("target_utilization", "target_millicores").get() == targets
