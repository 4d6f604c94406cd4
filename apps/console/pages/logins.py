"""The ways in: a password, the sign-on provider, or a link from the control plane's shell."""

import math
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from apps.accounts import actions, login_links, oidc, sign_on
from apps.common.errors import Forbidden, Missing, Refusal

NEXT = "after_sign_on"  # In the session.
UNKNOWN = "(single sign-on)"  # Stands for the username in the count of failed logins.


class Login(LoginView):
    def get_context_data(self, **more: Any) -> dict[str, Any]:
        ways = {"provider": settings.SIGN_ON, "takes_passwords": settings.PASSWORD_LOGIN}
        return super().get_context_data(**more) | ways

    def refused(self, refusal: Refusal) -> HttpResponse:
        context = self.get_context_data(form=self.get_form_class()(self.request), problem=refusal.message)
        return self.render_to_response(context, status=refusal.status)


class PasswordLogin(Login):
    def form_valid(self, form: Any) -> HttpResponse:
        response = super().form_valid(form)
        self.request.session.set_expiry(None)  # A sign-on that was begun and left has shortened it.
        return response


class SignOn(Login):
    http_method_names = ["get"]

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            if not settings.SIGN_ON:
                raise Missing(_("This cluster has no sign-on provider."))
            return self.go_on(request)
        except Refusal as refusal:
            return self.refused(refusal)

    def go_on(self, request: HttpRequest) -> HttpResponse:
        request.session[NEXT] = self.get_success_url()
        if not request.user.is_authenticated:  # Or each stranger's session would be kept for weeks.
            request.session.set_expiry(actions.LOGIN_WINDOW)
        return oidc.begin(request, request.build_absolute_uri(reverse("sign-on-callback")))


class SignOnCallback(SignOn):
    def go_on(self, request: HttpRequest) -> HttpResponse:
        assert settings.SIGN_ON
        address = request.META.get("REMOTE_ADDR", "")
        # A whole team may be behind one address, so only the limit for an address applies.
        if wait := actions.begin_login(name := f"{UNKNOWN} {request.GET.get('state', '')[:12]!r}", address):
            text = _("Too many failed logins. Try again in %(minutes)d min.")
            raise Refusal(text % {"minutes": math.ceil(wait.total_seconds() / 60)}, status=429)
        user = sign_on.admit(settings.SIGN_ON, oidc.finish(request))
        actions.forget_failures(name, address)
        target = request.session.pop(NEXT, None) or self.get_default_redirect_url()
        auth.login(request, user)
        request.session.set_expiry(timezone.now() + settings.SIGN_ON.session)
        return redirect(target)


class LinkLogin(Login):
    """It takes a click, so that a chat's preview of the link does not spend it."""

    template_name = "registration/link.html"

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not (user := login_links.spend(request.GET.get("code", ""))):
            return self.refused(Forbidden(_("This link has been used, or is more than 10 minutes old.")))
        auth.login(request, user)
        request.session.set_expiry(None)
        return redirect(self.get_default_redirect_url())


urls = [
    path("login/", PasswordLogin.as_view(), name="login"),
    path("login/sso/", SignOn.as_view(), name="sign-on"),
    path("login/sso/callback/", SignOnCallback.as_view(), name="sign-on-callback"),
    path("login/link/", LinkLogin.as_view(), name="login-link"),
]
