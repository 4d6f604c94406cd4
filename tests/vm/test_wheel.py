"""CubeWeb as people install it, away from its checkout."""

import shutil
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support.cluster import CHECKOUT, Cluster
from tests.support.html import parsed


@pytest.mark.long
def test_a_wheel_runs_a_cluster_with_its_pages(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    unbuilt = shutil.ignore_patterns(".*", "node_modules", "vendor", "*.mo", "__pycache__")
    shutil.copytree(CHECKOUT, source, ignore=unbuilt)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True
    )
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    assert "cubeweb/static/vendor/xterm/LICENSE" in zipfile.ZipFile(wheel).namelist()
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run(
        [venv / "bin/pip", "install", "-q", "--no-compile", "-c", CHECKOUT / "constraints.txt", wheel],
        check=True,
    )

    bare = {"PYTHONPATH": "", "PYTHONTZPATH": ""}  # As on a machine without time zones.
    with Cluster(tmp_path / "home", "--accelerator=tcg", program=[venv / "bin/cubeweb"], **bare) as cluster:
        assert cluster.said("run", "base", "--", "echo", "hello") == "hello\n"
        with httpx.Client(
            base_url=cluster.url, headers={"Accept-Language": "zh-CN"}, trust_env=False
        ) as browser:
            token = parsed(browser.get("/login/").text).find(attrs={"name": "csrfmiddlewaretoken"})["value"]
            password = (cluster.home / "admin-password").read_text().strip()
            browser.post(
                "/login/", data={"username": "admin", "password": password, "csrfmiddlewaretoken": token}
            )
            assert parsed(browser.get("/sandboxes/").text).h1.text == "沙箱"
            for page in ("/nodes/node-1/", "/admin/", "/api/docs/"):
                files = [
                    it.get("src") or it["href"]
                    for it in parsed(browser.get(page).text).select("script[src], link[href]")
                ]
                assert {browser.get(it).status_code for it in files} == {200}, page
