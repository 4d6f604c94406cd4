from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from apps.console.views import overview, with_strict_policy

urlpatterns = [
    path("", with_strict_policy(overview), name="console"),
    path("login/", with_strict_policy(LoginView.as_view()), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
