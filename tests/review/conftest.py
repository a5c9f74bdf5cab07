"""Places to keep a queue.

Those on PostgreSQL need POSTGRES_BIN, the folder of the server's programs. If PgBouncer is
installed, each of their tests runs a second time behind it.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import pytest


class Server:
    """A PostgreSQL server in a temporary folder, which listens only on a socket there."""

    password = "sesame-4711"

    def __init__(self, programs, folder):
        self.programs, self.folder = Path(programs), Path(folder)
        self.user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(folder, self.user)
        (self.folder / "password").write_text(self.password)
        self.run(
            "initdb", "-U", "humble", "--pwfile=password", "--auth=md5", "-N", "-EUTF8"
        )

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        settings = f"-k {self.folder} -c listen_addresses='' -c fsync=off"
        self.run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)

    def crash(self):
        self.run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, user, port=5432):
        """Return an address. The port only picks one of the sockets in the folder."""
        return (
            f"postgresql://{user}:{self.password}@/postgres?host={self.folder}&port={port}"
        )

    def new_url(self, port=5432):
        """Return the address of a new user, whose tables go in an empty schema."""
        import psycopg

        user = f"test_{uuid4().hex}"
        with psycopg.connect(self.url("humble")) as connection:
            connection.execute(f"CREATE USER {user} PASSWORD '{self.password}'")
            connection.execute(f"CREATE SCHEMA AUTHORIZATION {user}")
        return self.url(user, port)


class Pooler:
    """PgBouncer in transaction mode, before a server and on a socket in its folder."""

    port = 6432

    def __init__(self, program, server):
        self.server, folder = server, server.folder
        self.password, self.crash, self.start = server.password, server.crash, server.start
        (folder / "users").write_text(f'"humble" "{server.password}"\n')
        # A session is wiped after each transaction, so what leans on one always fails.
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={folder} auth_user=humble\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = {self.port}\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\n"
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
            "server_idle_timeout = 1\nserver_login_retry = 0\n"
        )
        self.process = subprocess.Popen(
            [program, "--quiet", "pgbouncer.ini"], cwd=folder, user=server.user
        )
        while not (folder / f".s.PGSQL.{self.port}").exists():
            assert self.process.poll() is None
            time.sleep(0.01)

    def new_url(self):
        return self.server.new_url(self.port)


@pytest.fixture(scope="session")
def postgres():
    if "POSTGRES_BIN" not in os.environ:
        pytest.skip("needs PostgreSQL")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(os.environ["POSTGRES_BIN"], folder)
        server.start()
        yield server
        server.crash()


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        pytest.skip("needs PgBouncer")
    pooler = Pooler(program, postgres)
    yield pooler
    pooler.process.kill()
    pooler.process.wait()


@pytest.fixture(params=["postgres", "pgbouncer"])
def server(request):
    """Each way to reach a server."""
    return request.getfixturevalue(request.param)


def _storage(request, tmp_path):
    if request.param == "memory":
        return None
    if request.param == "file":
        return str(tmp_path / "queue.db")
    return request.getfixturevalue(request.param).new_url()


@pytest.fixture(params=["file", "postgres", "pgbouncer"])
def shared(request, tmp_path):
    """Each kind of storage that processes can share."""
    return _storage(request, tmp_path)


@pytest.fixture(params=["memory", "file", "postgres", "pgbouncer"])
def storage(request, tmp_path):
    """Each kind of storage."""
    return _storage(request, tmp_path)
