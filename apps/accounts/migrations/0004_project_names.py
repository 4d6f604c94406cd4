from typing import Any

from django.db import migrations, models


def copy_names(apps: Any, schema_editor: Any) -> None:
    for project in apps.get_model("accounts", "Project").objects.all():
        project.audit_entries.update(project_name=project.name)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_login_attempts")]
    operations = [
        migrations.AddField(
            model_name="auditentry",
            name="project_name",
            field=models.CharField(blank=True, help_text="As it was then.", max_length=63),
        ),
        migrations.RunPython(copy_names, migrations.RunPython.noop),
    ]
