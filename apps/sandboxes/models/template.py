import json
import uuid
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.common.encryption import EncryptedField, keys
from apps.sandboxes.models.blob import Blob
from cubespec.messages import TEMPLATE_FORMAT, TemplateSpec
from cubespec.resources import Resources
from cubespec.templates import BUILT_IN, DEFAULT_TAG

# Sandboxes that run steps have this for their template's name, so that builds share their snapshots.
FOR_STEPS = "(build)"


class Template(models.Model):
    """What sandboxes are cloned from, and the size that they get unless they say otherwise."""

    name = models.CharField(max_length=253)
    project = models.ForeignKey(
        Project,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="templates",
        help_text="With none, every project may use it.",
    )
    description = models.CharField(max_length=1000, blank=True)
    architecture = models.CharField(max_length=16, default="amd64", editable=False)
    accelerator = models.CharField(
        max_length=8, blank=True, choices=[("kvm", "kvm"), ("tcg", "tcg")], help_text="Blank for any."
    )
    requests = models.JSONField(default=dict, blank=True)
    limits = models.JSONField(default=dict)
    recipe = models.JSONField(default=dict, blank=True, help_text="A change builds a new version.")
    pool_min = models.PositiveIntegerField(default=0, editable=False, help_text="Spare clones on each node.")
    pool_max = models.PositiveIntegerField(default=0, editable=False, help_text="The same, under demand.")
    is_users_own = models.BooleanField(default=False, editable=False)
    last_number = models.PositiveIntegerField(default=0, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_template_a_name",
                violation_error_message="The project already has a template of that name.",
            ),
            models.UniqueConstraint(
                fields=["name"],
                condition=Q(project=None),
                name="one_shared_template_a_name",
                violation_error_message="There already is a shared template of that name.",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_built_in(self) -> bool:
        # An operator may have shared a `docker` before there was a built-in one. It stays theirs.
        return self.project_id is None and self.name in BUILT_IN and not self.is_users_own

    @property
    def current(self) -> "TemplateVersion | None":
        """What a new sandbox gets: the newest version that is ready, or else the newest.

        One with the tag `default` comes before those that were built for other tags.
        """
        versions = list(self.versions.all()) if self.pk else []
        return max(versions, key=lambda it: it.rank(DEFAULT_TAG), default=None)

    def tagged(self) -> dict[str, "TemplateVersion"]:
        """A tag stays with the version that had it before until the next one is ready."""
        versions = list(self.versions.all())
        return {
            tag: max((it for it in versions if tag in it.tags), key=lambda it: it.rank(tag))
            for tag in sorted({tag for it in versions for tag in it.tags})
        }


class TemplateVersion(models.Model):
    """Once it is ready, it never changes."""

    class State(models.TextChoices):
        BUILDING = "Building"
        READY = "Ready"
        FAILED = "Failed"

    template = models.ForeignKey(Template, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    uid = models.UUIDField(default=uuid.uuid4, editable=False, help_text="The E2B SDK's build id.")
    tags = models.JSONField(default=dict, editable=False, help_text="Each tag, and when it got it.")
    format = models.PositiveSmallIntegerField(
        default=1, editable=False, help_text="Of its image and its settings."
    )
    state = models.CharField(max_length=8, choices=State, default=State.BUILDING)
    reason = models.CharField(max_length=40, blank=True, help_text="Why it failed.")
    message = models.TextField(blank=True)
    image = models.CharField(max_length=64, blank=True, help_text="The SHA-256 of its root, or `base`.")
    layers = models.JSONField(default=list, help_text="The SHA-256 of each layer above its image.")
    limits = models.JSONField(default=dict, editable=False, help_text="Each replaces that of its template.")
    key = models.CharField(max_length=16, blank=True, help_text="What nodes call its snapshots.")
    env = models.JSONField(default=dict)
    user = models.CharField(max_length=4096, default="root")
    workdir = models.CharField(max_length=4096, blank=True, help_text="Blank for the user's home.")
    entrypoint = models.JSONField(default=list)
    arguments = models.JSONField(default=list)
    stop_signal = models.PositiveSmallIntegerField(default=15, help_text="What asks its main command to end.")
    start = models.JSONField(
        default=dict, help_text="Its `command`, `readiness` and `timeout`, if it has one."
    )
    build_settings = models.JSONField(
        default=dict, editable=False, help_text="The `user` and `shell` of steps that are built on it."
    )
    blobs = models.ManyToManyField(Blob, related_name="template_versions", editable=False)
    created_by = models.CharField(max_length=300)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["template", "number"], name="one_version_a_number")]

    def __str__(self) -> str:
        return f"{self.template}:{self.number}"

    @property
    def is_ready(self) -> bool:
        return self.state == self.State.READY

    @property
    def images(self) -> tuple[str, ...]:
        return self.image, *self.layers

    def rank(self, tag: str) -> tuple[Any, ...]:
        return self.is_ready, self.tags.get(tag, ""), self.number

    def size(self, template: Template) -> dict[str, Resources]:
        """The `requests` and `limits` that its sandboxes get unless they say otherwise."""
        requests = {name: min(it, self.limits.get(name, it)) for name, it in template.requests.items()}
        return {"requests": requests, "limits": template.limits | self.limits}

    def spec(self, template: Template) -> TemplateSpec:
        runs_steps = self.state == self.State.BUILDING and not self.start
        setting = {"env": self.env, "user": self.user, "workdir": self.workdir}
        start = self.start | setting | {"project_id": template.project_id} if self.start else None
        return TemplateSpec.model_validate(
            {
                "format": TEMPLATE_FORMAT if runs_steps else self.format,
                "name": FOR_STEPS if runs_steps else template.name,
                "image": self.image,
                "layers": self.layers,
                "limits": self.size(template)["limits"],
                "start": start,
            }
        )


class Build(models.Model):
    version = models.OneToOneField(TemplateVersion, models.CASCADE, related_name="build")
    recipe = models.JSONField()
    parents = models.JSONField(
        default=dict, help_text="For each template that its Dockerfile names, a version."
    )
    encrypted_login = EncryptedField(
        blank=True, editable=False, help_text="For its registry, until the build ends."
    )
    uses_cache = models.BooleanField(default=True)
    has_steps = models.BooleanField(default=True, help_text="Those without queue apart.")
    is_lookup = models.BooleanField(default=False, help_text="Its version goes if the image has not changed.")
    asked_at = models.DateTimeField(default=timezone.now, help_text="Anew when it is tried after a failure.")
    finished_at = models.DateTimeField(null=True)
    failed_step = models.CharField(max_length=40, blank=True, help_text="In the E2B SDK's words.")
    waits_for = models.ForeignKey(
        "CachedStep", models.SET_NULL, null=True, related_name="+", help_text="Another build is running it."
    )
    log = models.TextField(blank=True)
    attempt = models.PositiveIntegerField(
        default=0, help_text="Only the builder that has the newest may write."
    )
    interruptions = models.PositiveSmallIntegerField(default=0)
    is_claimed = models.BooleanField(default=False)
    due_at = models.DateTimeField(
        null=True,
        db_index=True,
        help_text="When it may begin or be tried again, or when its builder is given up.",
    )

    def __str__(self) -> str:
        return f"the build of {self.version}"

    @property
    def login(self) -> dict[str, str]:
        return dict(json.loads(keys().decrypt(self.encrypted_login))) if self.encrypted_login else {}

    @login.setter
    def login(self, login: dict[str, str]) -> None:
        self.encrypted_login = keys().encrypt(json.dumps(login)) if login else ""


class RegistryLogin(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="registry_logins")
    registry = models.CharField(max_length=253)
    username = models.CharField(max_length=253)
    encrypted_password = EncryptedField(editable=False)

    class Meta:
        ordering = ["registry", "id"]
        constraints = [models.UniqueConstraint(fields=["project", "registry"], name="one_login_a_registry")]

    def __str__(self) -> str:
        return self.registry

    @property
    def password(self) -> str:
        return keys().decrypt(self.encrypted_password)

    @password.setter
    def password(self, text: str) -> None:
        self.encrypted_password = keys().encrypt(text)
