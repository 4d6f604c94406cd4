"""Manifests for tests, and applying them through the API."""

from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[2] / "examples/manifests"


def manifest(kind, name, spec=None, *, labels=None, namespace=None, **top):
    metadata = {key: it for key, it in {"name": name, "labels": labels, "namespace": namespace}.items() if it}
    return {"kind": kind, "metadata": metadata, **({} if spec is None else {"spec": spec}), **top}


def pod_spec(container=None, **spec):
    return {"containers": [{"name": "main", "image": "base", **(container or {})}], **spec}


def pod(name="p", container=None, *, labels=None, namespace=None, **spec):
    return manifest("Pod", name, pod_spec(container, **spec), labels=labels, namespace=namespace)


def deployment(name="web", container=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(container)}
    return manifest(
        "Deployment", name, {"selector": {"matchLabels": {"app": name}}, "template": template, **spec}
    )


def claim(name="data", size="1Gi", **spec):
    return manifest("PersistentVolumeClaim", name, {"resources": {"requests": {"storage": size}}, **spec})


def send(api, *documents, query=""):
    """Each document is an object, or there is one, which is the text or the bytes of a file."""
    body = yaml.safe_dump_all(documents, sort_keys=False) if isinstance(documents[0], dict) else documents[0]
    return api.generic("POST", f"/api/v1/apply/?{query}", body, content_type="application/yaml")


def apply(api, *documents, query=""):
    response = send(api, *documents, query=query)
    assert response.status_code == 200, response.json()["message"]
    return [item["result"] for item in response.json()["objects"]]


def refusal(api, *documents, query="", status=400):
    response = send(api, *documents, query=query)
    assert response.status_code == status, response.json()
    return response.json()["message"]
