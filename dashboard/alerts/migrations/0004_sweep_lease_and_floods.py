import dashboard.alerts.models
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("alerts", "0003_replaced_clusters"),
        ("findings", "0003_replaced_clusters"),
        ("watcher", "0004_copy_namespace_labels"),
    ]

    operations = [
        migrations.CreateModel(
            name="Flood",
            fields=[
                ("receiver", models.TextField(primary_key=True, serialize=False)),
                ("token", models.CharField(default=dashboard.alerts.models.new_token, max_length=32)),
                ("began", models.DateTimeField(default=django.utils.timezone.now)),
                ("severity", models.CharField(blank=True, max_length=8)),
                ("told", models.DateTimeField(null=True)),
                ("due", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Sweep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("holder", models.CharField(blank=True, max_length=32)),
                ("expires", models.DateTimeField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="alert",
            name="alert_by_end",
        ),
        migrations.AlterField(
            model_name="delivery",
            name="state",
            field=models.CharField(
                choices=[
                    ("pending", "Pending"),
                    ("sent", "Sent"),
                    ("failed", "Failed"),
                    ("dropped", "Dropped"),
                    ("withheld", "Withheld"),
                ],
                default="pending",
                max_length=8,
            ),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["ended", "cluster", "due"], name="alert_by_end_and_due"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["created"], name="delivery_by_start"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["alert", "state"], name="delivery_by_alert"),
        ),
        migrations.AddField(
            model_name="flood",
            name="delivery",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="alerts.delivery"
            ),
        ),
    ]
