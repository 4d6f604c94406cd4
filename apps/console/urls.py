from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from django.views.i18n import set_language

from apps.console.pages import (
    apply,
    cluster_map,
    creating,
    deployments,
    history,
    inside,
    nodes,
    overview,
    policies,
    projects,
    queue,
    sandbox,
    sandbox_actions,
    sandboxes,
    storage,
    templates,
    tokens,
    users,
)

urlpatterns = [
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("language/", set_language, name="language"),
    *overview.urls,
    *cluster_map.urls,
    *nodes.urls,
    *history.urls,
    *sandboxes.urls,
    *creating.urls,
    *sandbox.urls,  # After those two, whose fixed paths would pass for ids.
    *sandbox_actions.urls,
    *inside.urls,
    *deployments.urls,
    *templates.urls,
    *storage.urls,
    *apply.urls,
    *queue.urls,
    *policies.urls,
    *projects.urls,
    *users.urls,
    *tokens.urls,
]
