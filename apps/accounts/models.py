from django.conf import settings
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

DEFAULT_PROJECT = "default"


class Project(models.Model):
    """Owns sandboxes and tokens, as a namespace does in Kubernetes."""

    name = models.CharField(
        max_length=63,
        unique=True,
        validators=[
            RegexValidator(r"\A[a-z0-9]([-a-z0-9]*[a-z0-9])?\Z", "Use lower-case letters, digits and '-'.")
        ],
    )
    idle_after = models.FloatField(
        null=True, blank=True, help_text="In seconds, for sandboxes that state none."
    )
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Role(models.TextChoices):
    """Each includes those before it. Cluster operators are Django's superusers."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role, default=Role.MEMBER)
    from_groups = models.BooleanField(
        default=False, editable=False, help_text="It follows the user's groups at each login."
    )

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "user"],
                name="one_role_in_a_project",
                violation_error_message="They are already in the project.",
            )
        ]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"


class Scope(models.TextChoices):
    """The most that a token may do. It never does more than its user may."""

    READ = "read"
    WRITE = "write"
    OPERATOR = "operator"


class Token(models.Model):
    name = models.CharField(max_length=100)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    project = models.ForeignKey(Project, models.CASCADE, related_name="tokens")
    scope = models.CharField(max_length=16, choices=Scope, default=Scope.WRITE)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    prefix = models.CharField(max_length=12, editable=False, help_text="Its first characters.")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"

    @classmethod
    def valid(cls) -> "models.QuerySet[Token]":
        usable = cls.objects.filter(user__is_active=True).exclude(expires_at__lte=timezone.now())
        return usable.select_related("user", "project")


class Identity(models.Model):
    """Who a user is at an OpenID Connect provider. A name or an address there may change hands."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity")
    issuer = models.CharField(max_length=1000)
    subject = models.CharField(max_length=255)
    is_operator_by_group = models.BooleanField(default=False, editable=False)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "identities"
        constraints = [
            models.UniqueConstraint(
                fields=["issuer", "subject"],
                name="one_user_an_identity",
                violation_error_message="Another user has that subject.",
            )
        ]

    def __str__(self) -> str:
        return f"{self.user} at {self.issuer}"


class LoginAttempt(models.Model):
    """Recorded before the password is checked, so that guesses made at once all count."""

    username = models.CharField(max_length=150)
    address = models.CharField(max_length=45, db_index=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.username} from {self.address}"


class AuditEntry(models.Model):
    """Holds names, not references, so that it outlives what it speaks of."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.CharField(max_length=300)
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="audit_entries")
    project_name = models.CharField(max_length=63, blank=True, help_text="As it was then.")
    action = models.CharField(max_length=64)
    target = models.CharField(max_length=400)
    details = models.JSONField(default=dict)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.target}"

    @property
    def named_project(self) -> str | None:
        return self.project_name or None
