"""The way back in, for whoever has the control plane's shell."""

import os

from django.contrib.auth import get_user_model
from django.urls import reverse

from cubeweb import env_file
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home
from cubeweb.local.environment import faults_explained, set_up_django


def link_for(username: str | None) -> str:
    home = Home.current()
    if not (os.environ.get("CUBEWEB_DATABASE_URL") or home.database.exists()):
        raise CommandError(
            f"{home.path} holds no control plane. Run this there, with the cluster's variables."
        )
    with faults_explained():
        set_up_django(home)
        from apps.accounts import login_links

        users = get_user_model().objects.filter(is_active=True).order_by("pk")
        if not (
            user := (users.filter(username=username) if username else users.filter(is_superuser=True)).first()
        ):
            raise CommandError(
                f"There is no active user {username}." if username else "There is no active operator."
            )
        code = login_links.make(user)
    url = os.environ.get("CUBEWEB_PUBLIC_URL") or env_file.read(home).get(
        "CUBEWEB_URL", "http://127.0.0.1:8000"
    )
    return f"{url.rstrip('/')}{reverse('login-link')}?code={code}"
