import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_default_project"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="LoginAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("username", models.CharField(max_length=150)),
                ("address", models.CharField(db_index=True, max_length=45)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AlterModelOptions(
            name="membership",
            options={"ordering": ["id"]},
        ),
        migrations.AlterConstraint(
            model_name="membership",
            name="one_role_in_a_project",
            constraint=models.UniqueConstraint(
                fields=("project", "user"),
                name="one_role_in_a_project",
                violation_error_message="They are already in the project.",
            ),
        ),
    ]
