import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sandboxes", "0005_age_in_project"),
    ]

    operations = [
        migrations.AddField(
            model_name="sandbox",
            name="queued_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now, help_text="When it last became Pending."
            ),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="format",
            field=models.PositiveSmallIntegerField(
                default=1, editable=False, help_text="Of its image and its settings."
            ),
        ),
    ]
