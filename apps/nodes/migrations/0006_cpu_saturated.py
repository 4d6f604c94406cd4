from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("nodes", "0005_first_release"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="cpu_saturated",
            field=models.BooleanField(default=False, help_text="It takes no new starts until it has eased."),
        ),
    ]
