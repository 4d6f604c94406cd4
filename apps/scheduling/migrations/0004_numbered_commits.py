from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0003_age_of_decisions"),
    ]

    operations = [
        migrations.AddField(
            model_name="bindinglock",
            name="commits",
            field=models.PositiveBigIntegerField(
                default=0, help_text="Of those that left a sandbox waiting."
            ),
        ),
    ]
