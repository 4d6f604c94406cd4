from collections.abc import Callable
from typing import Any

from django.db import migrations

import apps.common.encryption


def _converted(registry: Any, convert: Callable[[str], str]) -> None:
    for login in registry.get_model("sandboxes", "RegistryLogin").objects.all():
        login.encrypted_password = convert(login.encrypted_password)
        login.save()


def encrypt(registry: Any, _: object) -> None:
    _converted(registry, apps.common.encryption.keys().encrypt)


def decrypt(registry: Any, _: object) -> None:
    _converted(registry, apps.common.encryption.keys().decrypt)


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0014_tried_in")]

    operations = [
        migrations.RenameField("registrylogin", "password", "encrypted_password"),
        migrations.AlterField(
            "registrylogin", "encrypted_password", apps.common.encryption.EncryptedField(editable=False)
        ),
        migrations.RunPython(encrypt, decrypt),
    ]
