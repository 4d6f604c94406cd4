from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.routers import DefaultRouter

from apps.accounts.api import ProjectViewSet, TokenViewSet, WhoAmI
from apps.accounts.members_api import AuditViewSet, MemberViewSet
from apps.common.views import NoSuchRoute
from apps.console.policy import OWN_STYLES, with_policy
from apps.deployments.api import AutoscalerViewSet, DeploymentViewSet
from apps.manifests.api import ApplyView
from apps.nodes.api import JoinTokenView, NodeViewSet
from apps.nodes.node_api import JoinView, NudgeView
from apps.ports.api import DeploymentPortView, SandboxPortView
from apps.sandboxes.api import (
    EventViewSet,
    PriorityClassViewSet,
    QuotaView,
    RegistryLoginViewSet,
    SandboxInsideViewSet,
    SandboxSnapshotViewSet,
    SandboxViewSet,
    SnapshotViewSet,
    TemplateViewSet,
    UploadView,
    VolumeViewSet,
)
from apps.sandboxes.node_api import HeartbeatView, OrderView, RegistrationView
from apps.sandboxes.store_api import BlobView, PoolImageView
from apps.scheduling.api import (
    DisruptionBudgetViewSet,
    ProfileViewSet,
    SandboxSchedulingViewSet,
    WhatIfViewSet,
)
from cubeweb import health
from cubeweb.metrics import MetricsView

router = DefaultRouter()
router.include_format_suffixes = False  # Names may hold dots.
router.register("sandboxes", SandboxViewSet, "sandbox")
router.register("sandboxes", SandboxInsideViewSet, "sandbox-inside")
router.register("sandboxes", SandboxSchedulingViewSet, "sandbox-scheduling")
router.register("sandboxes", SandboxSnapshotViewSet, "sandbox-snapshot")
router.register("snapshots", SnapshotViewSet, "snapshot")
router.register("volumes", VolumeViewSet, "volume")
router.register("events", EventViewSet, "event")
router.register("nodes", NodeViewSet, "node")
router.register("templates", TemplateViewSet, "template")
router.register("registry-logins", RegistryLoginViewSet, "registry-login")
router.register("priority-classes", PriorityClassViewSet, "priority-class")
router.register("profiles", ProfileViewSet, "profile")
router.register("disruption-budgets", DisruptionBudgetViewSet, "disruption-budget")
router.register("what-if", WhatIfViewSet, "what-if")
router.register("deployments", DeploymentViewSet, "deployment")
router.register("autoscalers", AutoscalerViewSet, "autoscaler")
router.register("projects", ProjectViewSet, "project")
router.register("tokens", TokenViewSet, "token")
router.register("members", MemberViewSet, "member")
router.register("audit", AuditViewSet, "audit")

admin.site.site_header = admin.site.site_title = "CubeWeb admin"

# They are tried in turn, so what programs call comes before the many pages.
urlpatterns = [
    path("node/v1/registration/", RegistrationView.as_view()),
    path("node/v1/join/", JoinView.as_view()),
    path("node/v1/nudges/", NudgeView.as_view()),
    path("node/v1/heartbeat/", HeartbeatView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/", OrderView.as_view()),
    re_path(
        r"^node/v1/sandboxes/(?P<sandbox_id>[a-z0-9]+)/blobs/(?P<digest>[0-9a-f]{64})/$", BlobView.as_view()
    ),
    re_path(r"^node/v1/pools/blobs/(?P<digest>[0-9a-f]{64})/$", PoolImageView.as_view()),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("metrics", MetricsView.as_view()),
    path("api/v1/", include((router.urls, "api"))),
    path("api/v1/apply/", ApplyView.as_view()),
    path("api/v1/sandboxes/<str:id>/ports/<int:port>/", SandboxPortView.as_view()),
    path("api/v1/deployments/<str:name>/ports/<int:port>/", DeploymentPortView.as_view()),
    path("api/v1/projects/<str:name>/quota/", QuotaView.as_view()),
    path("api/v1/join-tokens/", JoinTokenView.as_view()),
    path("api/v1/uploads/", UploadView.as_view()),
    path("api/v1/whoami/", WhoAmI.as_view()),
    re_path(r"^api/v1/", NoSuchRoute.as_view()),
    path(
        "api/schema/",
        SpectacularAPIView.as_view(content_negotiation_class=DefaultContentNegotiation),
        name="schema",
    ),
    path(
        "api/docs/",
        with_policy(OWN_STYLES, login_required(SpectacularSwaggerSplitView.as_view(url_name="schema"))),
        name="api-docs",
    ),
    path("", include("apps.console.urls")),
    path("admin/password_change/", login_required(RedirectView.as_view(pattern_name="password"))),
    path("admin/", admin.site.urls),
]
