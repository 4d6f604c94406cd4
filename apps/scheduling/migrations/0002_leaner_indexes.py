import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sandboxes", "0008_leaner_indexes"),
        ("scheduling", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="decision",
            name="sandbox",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="decisions",
                to="sandboxes.sandbox",
            ),
        ),
    ]
