from django.db import models
from django.db.models import Q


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
