"""A server for optuna-dashboard.

Its own `run_server` serves one request at a time, logs each of them, and gives no chance to print
the address once the port is bound.
"""

from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from evohpo.cli.common.options import DashboardOptions
from evohpo.cli.studies.database import Database
from evohpo.objectives.errors import InputError

HOST = "127.0.0.1"


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietRequestHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def create_dashboard_server(options: DashboardOptions) -> WSGIServer:
    database = Database(options.storage)
    # The dashboard writes only when its user edits a note or a study.
    storage = database.open("write" if database.is_writable else "read", has_encoded_choices=True)
    # Slow, so a bad --storage is reported first.
    from evohpo.cli.api.dashboard_app import create_dashboard_app

    try:
        return make_server(
            HOST,
            options.port,
            create_dashboard_app(database, storage),
            _ThreadingServer,
            _QuietRequestHandler,
        )
    except OSError as error:
        message = f"Cannot serve on port {options.port}: {error.strerror}. Try --port."
        raise InputError(message) from None
