from django.db import models
from django.db.models import Q

from apps.accounts.models import Project
from cubespec.messages import TemplateSpec


class Template(models.Model):
    """What sandboxes are cloned from, and what they get unless they say otherwise."""

    name = models.CharField(max_length=253, unique=True)
    project = models.ForeignKey(
        Project, models.PROTECT, null=True, blank=True, help_text="With none, every project may use it."
    )
    description = models.CharField(max_length=1000, blank=True)
    image = models.CharField(max_length=253, default="base", help_text="A root file system that nodes have.")
    architecture = models.CharField(max_length=16, default="amd64")
    accelerator = models.CharField(
        max_length=8, blank=True, choices=[("kvm", "kvm"), ("tcg", "tcg")], help_text="Blank for any."
    )
    user = models.CharField(max_length=253, default="user")
    workdir = models.CharField(max_length=4096, blank=True, help_text="Blank for the user's home.")
    env = models.JSONField(default=dict, blank=True)
    entrypoint = models.JSONField(default=list, blank=True)
    arguments = models.JSONField(
        default=list, blank=True, help_text="For the entrypoint, unless others are given."
    )
    requests = models.JSONField(default=dict, blank=True)
    limits = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> TemplateSpec:
        return TemplateSpec(name=self.name, image=self.image, limits=self.limits)


class PriorityClass(models.Model):
    class Policy(models.TextChoices):
        PREEMPT = "PreemptLowerPriority", "PreemptLowerPriority"
        NEVER = "Never"

    name = models.CharField(max_length=253, unique=True)
    value = models.IntegerField()
    global_default = models.BooleanField(default=False, help_text="For sandboxes that name no class.")
    preemption_policy = models.CharField(max_length=24, choices=Policy, default=Policy.PREEMPT)
    terminate_if_pause_fails = models.BooleanField(
        default=False, help_text="End a victim that cannot be paused, rather than look for another."
    )
    description = models.CharField(max_length=1000, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "priority classes"
        constraints = [
            models.UniqueConstraint(
                fields=["global_default"],
                condition=Q(global_default=True),
                name="one_default_priority_class",
                violation_error_message="Another priority class is already the global default.",
            )
        ]

    def __str__(self) -> str:
        return self.name
