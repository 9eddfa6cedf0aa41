import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.utils import timezone


def diagnose_again(apps: Apps, schema_editor: object) -> None:
    """The open findings have no Dependency rows yet."""
    apps.get_model('findings', 'Pass').objects.update(sweep_at=timezone.now())


class Migration(migrations.Migration):

    dependencies = [
        ('findings', '0003_replaced_clusters'),
        ('watcher', '0005_revisions'),
    ]

    operations = [
        migrations.CreateModel(
            name='Dependency',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('digest', models.BigIntegerField()),
                ('key', models.BigIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name='finding',
            name='dependencies',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='pass',
            name='awaited_rest_until',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='pass',
            name='backlog',
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name='pass',
            name='due',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('dependencies__isnull', False)), fields=['cluster', 'dependencies'], name='finding_by_dependencies'),
        ),
        migrations.AddField(
            model_name='dependency',
            name='cluster',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='watcher.cluster'),
        ),
        migrations.AddIndex(
            model_name='dependency',
            index=models.Index(fields=['cluster', 'key', 'digest'], name='dependency_by_key'),
        ),
        migrations.AddIndex(
            model_name='dependency',
            index=models.Index(fields=['cluster', 'digest'], name='dependency_by_set'),
        ),
        migrations.RunPython(diagnose_again, migrations.RunPython.noop),
    ]
