"""PgBouncer in transaction mode, in front of a throwaway cluster."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.support.postgres import UNPRIVILEGED, free_port, scratch_directory
from tests.support.processes import wait_for

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

# Wiping a connection after every transaction shows up any state that was left on it.
_SETTINGS = """\
[databases]
* = host=127.0.0.1 port={target} user=runtab
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
server_reset_query_always = 1
"""


@contextmanager
def pooled_database(cluster):
    folder, port = scratch_directory(), free_port()
    settings = folder / "pgbouncer.ini"
    settings.write_text(_SETTINGS.format(target=cluster.port, port=port))

    def is_listening():
        assert process.poll() is None, "PgBouncer did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([PROGRAM, "-q", settings], cwd=folder, **UNPRIVILEGED) as process:
        try:
            wait_for(is_listening)
            yield cluster.new_database().replace(f":{cluster.port}/", f":{port}/")
        finally:
            process.kill()
            shutil.rmtree(folder)
