"""`limbo up`: every part of Limbo in one process."""

from __future__ import annotations

import logging

import typer

from dashboard.cli import boot
from dashboard.cli import server_options as flag

log = logging.getLogger(__name__)


def up(
    kubeconfig: flag.Kubeconfig = None,
    context: flag.Contexts = None,
    data_dir: flag.DataDir = None,
    host: flag.Host = "127.0.0.1",
    port: flag.Port = 8000,
    url: flag.Url = None,
    stuck_after: flag.StuckAfter = None,
    remediation: flag.Remediation = False,
    alert_webhook: flag.AlertWebhook = None,
    config: flag.ConfigFile = None,
    log_format: flag.LogFormat = "text",
) -> None:
    """Watch your clusters and serve the dashboard, in one process that needs no other server."""
    from dashboard.server import datadir, parts, variables, web

    boot.export(kubeconfig=kubeconfig, context=context, data_dir=data_dir, config=config, log_format=log_format)
    boot.export(stuck_after=stuck_after, remediation=remediation, alert_webhook=alert_webhook)
    with boot.plainly():
        folder = datadir.locate()
        datadir.claim(folder)
        listener = web.listen(host, port)
        boot.export(url=url or web.url_of(listener))
        boot.setup(folder, migrate=False)

        from django.conf import settings

        from dashboard.server import queue, schema, watching

        watching.check_credentials()
        schema.migrate()
        watching.first_contact()
        datadir.remember_url(folder, settings.LIMBO_URL)

        from dashboard.asgi import application

        worker = queue.Worker(variables.number("LIMBO_WORKER_THREADS", 8, least=1))
        everything = [watching.Watcher(), worker, queue.Beat(), web.Web(application, listener)]
    parts.serve(everything, _greet)


def _greet() -> None:
    from django.conf import settings
    from django.db import connection

    from dashboard import runtime
    from dashboard.accounts.links import sign_in_link
    from dashboard.accounts.models import Role, User
    from dashboard.accounts.users import AccountError

    clusters = runtime.clusters().values()
    names = ", ".join(f"{c.name} ({'remediation on' if c.remediation else 'read-only'})" for c in clusters)
    log.info("Watching %s. Data is in %s.", names, settings.LIMBO_DATA_DIR)
    typer.echo(f"Limbo is at {settings.LIMBO_URL}/")
    # Until somebody has signed in, so that a first link that expired unused locks nobody out.
    if not User.objects.filter(last_login__isnull=False).exists():
        try:
            typer.echo(f"Sign in with this link, which works once: {sign_in_link('admin', Role.ADMIN)}")
        except AccountError as error:
            log.warning("No sign-in link was made: %s", error)
    connection.close()
