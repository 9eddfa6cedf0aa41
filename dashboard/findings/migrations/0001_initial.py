import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('watcher', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Pass',
            fields=[
                ('cluster', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='diagnosis', serialize=False, to='watcher.cluster')),
                ('fence', models.BigIntegerField(default=0)),
                ('lease_expires', models.DateTimeField(null=True)),
                ('stamps', models.JSONField(default=dict)),
                ('dirty', models.JSONField(default=list)),
                ('rest_until', models.DateTimeField(default=django.utils.timezone.now)),
                ('search_at', models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ('search_rest_until', models.DateTimeField(default=django.utils.timezone.now)),
                ('sweep_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('finished', models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name='Finding',
            fields=[
                ('id', models.CharField(max_length=16, primary_key=True, serialize=False)),
                ('uid', models.CharField(max_length=253)),
                ('group', models.CharField(blank=True, max_length=253)),
                ('kind', models.CharField(max_length=253)),
                ('namespace', models.CharField(blank=True, max_length=253)),
                ('scope', models.CharField(blank=True, max_length=253)),
                ('name', models.TextField()),
                ('labels', models.JSONField(default=dict)),
                ('state', models.CharField(max_length=8)),
                ('since', models.DateTimeField()),
                ('critical_at', models.DateTimeField()),
                ('waiting_until', models.DateTimeField(null=True)),
                ('flagged', models.DateTimeField(null=True)),
                ('resolved', models.DateTimeField(null=True)),
                ('cause', models.CharField(blank=True, max_length=30)),
                ('summary', models.TextField()),
                ('forced', models.TextField(blank=True)),
                ('body', models.TextField()),
                ('told', models.TextField(blank=True)),
                ('changed', models.DateTimeField(default=django.utils.timezone.now)),
                ('digest', models.CharField(blank=True, max_length=16)),
                ('source', models.BigIntegerField(default=0)),
                ('reads', models.TextField(blank=True)),
                ('unseen', models.TextField(blank=True)),
                ('due', models.DateTimeField(null=True)),
                ('cleared', models.DateTimeField(null=True)),
                ('cluster', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='findings', to='watcher.cluster')),
            ],
        ),
        migrations.CreateModel(
            name='Incident',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=16)),
                ('code', models.CharField(max_length=30)),
                ('state', models.CharField(max_length=8)),
                ('summary', models.TextField()),
                ('cause_body', models.TextField()),
                ('count', models.IntegerField(default=0)),
                ('kinds', models.JSONField(default=dict)),
                ('scopes', models.JSONField(default=list)),
                ('next_action', models.TextField(blank=True)),
                ('since', models.DateTimeField()),
                ('critical_at', models.DateTimeField()),
                ('opened', models.DateTimeField(default=django.utils.timezone.now)),
                ('changed', models.DateTimeField(default=django.utils.timezone.now)),
                ('resolved', models.DateTimeField(null=True)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='incidents', to='watcher.cluster')),
                ('lead', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='findings.finding')),
            ],
        ),
        migrations.CreateModel(
            name='Membership',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('current', models.BooleanField(default=True)),
                ('depth', models.IntegerField(default=0)),
                ('finding', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='memberships', to='findings.finding')),
                ('incident', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='members', to='findings.incident')),
            ],
        ),
        migrations.AddField(
            model_name='incident',
            name='findings',
            field=models.ManyToManyField(related_name='incidents', through='findings.Membership', to='findings.finding'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['state', 'cluster', 'since'], name='finding_by_state'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['uid'], name='finding_by_uid'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['resolved'], name='finding_by_end'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('forced__gt', '')), fields=['resolved'], name='finding_forced'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('flagged__isnull', False)), fields=['resolved'], name='finding_once_flagged'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('due__isnull', False)), fields=['cluster', 'due'], name='finding_due'),
        ),
        migrations.AddConstraint(
            model_name='membership',
            constraint=models.UniqueConstraint(fields=('incident', 'finding'), name='member_once'),
        ),
        migrations.AddIndex(
            model_name='incident',
            index=models.Index(fields=['state'], name='incident_by_state'),
        ),
        migrations.AddIndex(
            model_name='incident',
            index=models.Index(fields=['resolved'], name='incident_by_end'),
        ),
        migrations.AddConstraint(
            model_name='incident',
            constraint=models.UniqueConstraint(condition=models.Q(('resolved', None)), fields=('cluster', 'key'), name='incident_once'),
        ),
    ]
