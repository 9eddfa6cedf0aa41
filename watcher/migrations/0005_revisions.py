import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('watcher', '0004_copy_namespace_labels'),
    ]

    operations = [
        migrations.CreateModel(
            name='Revision',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(max_length=507)),
                ('previous', models.BigIntegerField()),
                ('stamp', models.BigIntegerField()),
                ('at', models.DateTimeField()),
                ('changes', models.TextField()),
                ('cluster', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='watcher.cluster')),
            ],
            options={
                'indexes': [models.Index(fields=['cluster', 'kind', 'stamp'], name='revision_by_stamp')],
            },
        ),
    ]
