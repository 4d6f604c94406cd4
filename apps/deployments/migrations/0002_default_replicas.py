from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deployments", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="deployment",
            name="sandbox",
            field=models.JSONField(blank=True, help_text="What each replica is made from."),
        ),
    ]
