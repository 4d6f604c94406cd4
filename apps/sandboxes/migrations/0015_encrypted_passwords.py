from typing import Any

from django.db import migrations

import apps.common.encryption


def encrypt(registry: Any, _: object) -> None:
    for login in registry.get_model("sandboxes", "RegistryLogin").objects.all():
        login.encrypted_password = apps.common.encryption.keys().encrypt(login.encrypted_password)
        login.save()


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0014_tried_in")]

    operations = [
        migrations.RenameField("registrylogin", "password", "encrypted_password"),
        migrations.AlterField(
            "registrylogin", "encrypted_password", apps.common.encryption.EncryptedField(editable=False)
        ),
        migrations.RunPython(encrypt),
    ]
