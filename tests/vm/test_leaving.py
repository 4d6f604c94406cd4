"""Whoever is removed from a project is cut off from its sandboxes, also in the middle of a call."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import AuthenticationException, Sandbox

from tests.support.waiting import until

ADD = """
from apps.accounts import actions
from apps.accounts.actors import CLUSTER
from apps.accounts.models import Token
from django.contrib.auth.models import User
user = User.objects.create(username="leaver")
actions.add_member(CLUSTER, CLUSTER.project(), "leaver", "member")
print(actions.issue_token(CLUSTER, Token(name="own", user=user, project=CLUSTER.project())))
"""


@pytest.mark.usefixtures("sdk")
def test_a_removed_member_loses_their_sdk_session_and_their_commands(cluster):
    token = cluster.manage(ADD).split()[-1]
    session = Sandbox.create(api_key=token)
    sandbox = {"id": session.sandbox_id}
    session.files.write("note", "kept")
    signed = session.download_url("note")
    assert httpx.get(signed, trust_env=False).text == "kept"
    following = session.commands.run("sleep 1000", background=True, user="root", timeout=0)

    with ThreadPoolExecutor() as threads:
        plain = threads.submit(
            cluster.api.post,
            f"sandboxes/{sandbox['id']}/exec/",
            json={"command": ["sleep", "2000"]},
            headers={"Authorization": f"Bearer {token}"},
        )
        until(lambda: cluster.execute(sandbox, "pgrep", "-f", "^sleep 2000")["exit_code"] == 0)
        (membership,) = (it for it in cluster.call("GET", "members/")["results"] if it["user"] == "leaver")
        cluster.call("DELETE", f"members/{membership['id']}/")
        assert plain.result().status_code == 401

    until(lambda: cluster.execute(sandbox, "pgrep", "-f", "^sleep 2000")["exit_code"] == 1)
    with pytest.raises(Exception, match=r"(?i)incomplete|closed|stream|connection|unavailable"):
        following.wait()
    with pytest.raises(AuthenticationException):
        session.commands.run("id", user="root")
    assert httpx.get(signed, trust_env=False).status_code == 401
    entries = cluster.call("GET", "audit/", action="sandbox.write_file", actor="leaver")["results"]
    assert [it["details"]["path"] for it in entries] == ["note"]
    assert Sandbox.connect(sandbox["id"]).files.read("note") == "kept"
