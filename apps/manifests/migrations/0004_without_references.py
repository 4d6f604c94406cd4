from django.db import migrations, models


class Migration(migrations.Migration):
    """Separate, since PostgreSQL may refuse to alter a table that the same transaction has written to."""

    dependencies = [("manifests", "0003_kind_and_key")]
    operations = [
        *(
            migrations.RemoveField("lastapplied", name)
            for name in ("sandbox", "deployment", "volume", "node")
        ),
        migrations.AddConstraint(
            "lastapplied", models.UniqueConstraint(fields=("kind", "key"), name="one_lastapplied_an_object")
        ),
    ]
