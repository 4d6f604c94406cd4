"""`cubeweb doctor` warns before a new QEMU strands saved state, and after."""

import os
import re
import subprocess

from tests.support.homes import Machine

PAUSE = """
from django.core.management import call_command
from apps.accounts.models import Project
from apps.sandboxes.models import Sandbox, TemplateVersion

call_command("migrate", verbosity=0)
version = TemplateVersion.objects.get()
common = dict(project=Project.objects.get(), template=version.template, template_version=version)
for name, qemu in (("a", "{0}"), ("b", "{0}"), ("c", "QEMU 1.0")):
    saved = {{"platform": f"tcg, Westmere, {{qemu}}, VM shape 2"}}
    Sandbox.objects.create(name=name, state="Paused", saved_state=saved, **common)
"""


def test_it_counts_what_an_upgrade_would_strand_and_what_one_has(tmp_path):
    said = subprocess.run(["qemu-system-x86_64", "--version"], capture_output=True, text=True).stdout
    installed = "QEMU " + re.search(r"version (\d+\.\d+)", said)[1]
    (apt := tmp_path / "apt-cache").write_text("#!/bin/sh\necho '  Candidate: 1:99.1.0+ds-1'\n")
    apt.chmod(0o755)
    machine = Machine(tmp_path / "home", PATH=f"{tmp_path}:{os.environ['PATH']}")
    machine.evaluate(PAUSE.format(installed))
    said = machine.said("doctor")
    assert f"An upgrade would replace {installed} with QEMU 99.1" in said
    assert "2 paused sandboxes and snapshots were saved with it" in said
    assert "1 paused sandbox or snapshot was saved with QEMU 1.0, which no node has" in said
