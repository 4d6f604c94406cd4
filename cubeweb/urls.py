from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.negotiation import DefaultContentNegotiation

from apps.accounts.api import WhoAmI
from apps.common.views import NoSuchRoute
from apps.console.pages.logins import PasswordLogin
from apps.console.policy import OWN_STYLES, with_policy
from apps.kinds.api import all_routes
from apps.manifests.api import ApplyView
from apps.nodes.api import CertificateView, JoinTokenView
from apps.nodes.node_api import JoinView, NudgeView, TrustView
from apps.ports.api import DeploymentLinksView, DeploymentPortView, SandboxLinksView, SandboxPortView
from apps.sandboxes.api import (
    QuotaView,
    UploadView,
)
from apps.sandboxes.for_nodes.node_api import HeartbeatView, HostsView, OrderView, RegistrationView
from apps.sandboxes.for_nodes.store_api import (
    BlobView,
    DroppedPartsView,
    MissingBlobsView,
    PoolImageView,
    ResultView,
    UploadEndView,
)
from apps.secrets.node_api import ValuesView
from apps.services.node_api import NameView, PeerView, RouteView
from apps.usage.api import UsageView
from cubeweb import health
from cubeweb.metrics import MetricsView

admin.site.site_header = admin.site.site_title = "CubeWeb admin"

# They are tried in turn, so what programs call comes before the many pages.
urlpatterns = [
    path("node/v1/registration/", RegistrationView.as_view()),
    path("node/v1/join/", JoinView.as_view()),
    path("node/v1/trust/", TrustView.as_view()),
    path("node/v1/nudges/", NudgeView.as_view()),
    path("node/v1/heartbeat/", HeartbeatView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/", OrderView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/values/", ValuesView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/hosts/", HostsView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/names/", NameView.as_view()),
    path("node/v1/sandboxes/<slug:sandbox_id>/routes/", RouteView.as_view()),
    path("node/v1/peer/", PeerView.as_view()),
    re_path(
        r"^node/v1/sandboxes/(?P<sandbox_id>[a-z0-9]+)/blobs/(?P<digest>[0-9a-f]{64})/$", BlobView.as_view()
    ),
    path("node/v1/sandboxes/<slug:sandbox_id>/blobs/", MissingBlobsView.as_view()),
    re_path(
        r"^node/v1/results/(?P<sandbox_id>[a-z0-9]+)/blobs/(?P<digest>[0-9a-f]{64})/$", ResultView.as_view()
    ),
    path("node/v1/held/<slug:held>/", UploadEndView.as_view()),
    path("node/v1/held/<slug:held>/blobs/", MissingBlobsView.as_view()),
    re_path(r"^node/v1/held/(?P<held>[a-z0-9]+)/blobs/(?P<digest>[0-9a-f]{64})/$", BlobView.as_view()),
    path("node/v1/parts/", DroppedPartsView.as_view()),
    re_path(r"^node/v1/pools/blobs/(?P<digest>[0-9a-f]{64})/$", PoolImageView.as_view()),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("metrics", MetricsView.as_view()),
    path("api/v1/", include((all_routes(), "api"))),
    path("api/v1/apply/", ApplyView.as_view()),
    path("api/v1/sandboxes/<str:id>/ports/<int:port>/", SandboxPortView.as_view()),
    path("api/v1/deployments/<str:name>/ports/<int:port>/", DeploymentPortView.as_view()),
    path("api/v1/sandboxes/<str:id>/renew-links/", SandboxLinksView.as_view()),
    path("api/v1/deployments/<str:name>/renew-links/", DeploymentLinksView.as_view()),
    path("api/v1/projects/<str:name>/quota/", QuotaView.as_view()),
    path("api/v1/join-tokens/", JoinTokenView.as_view()),
    path("api/v1/uploads/", UploadView.as_view()),
    path("api/v1/usage/", UsageView.as_view()),
    path("api/v1/cluster-certificate/", CertificateView.as_view()),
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
    path("admin/login/", PasswordLogin.as_view()),
    path("admin/", admin.site.urls),
]
