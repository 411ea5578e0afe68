"""Starts a real server on loopback, and puts it under light load. docs/internals/corpus.md has the protocol.

Each server is a generator that yields the pid to look at and a function that makes one step's requests.
"""

import contextlib
import grp
import http.client
import os
import pwd
import random
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
BUILT = Path("target/corpus").resolve()
PROGRAMS = BUILT / "servers/bin"
# PostgreSQL does not run as root.
UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, port, **options):
    """Yields the server's pid once it listens."""
    server = subprocess.Popen(map(str, command), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options)
    try:
        while not is_listening(port):
            assert server.poll() is None, f"{command[0]} has exited"
            time.sleep(0.1)
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def web(command, port, has_worker=False):
    with running(command, port) as pid, contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:

        def step():
            for _ in range(3):
                client.request("GET", "/")
                response = client.getresponse()
                assert response.read() and response.status == 200

        for _ in range(100):
            step()
        yield int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if has_worker else pid, step


def nginx(folder, port):
    (folder / "index.html").write_text("<p>A line of a static page.</p>\n" * 400)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name
    (folder / "nginx.conf").write_text(
        f"user nobody {group}; daemon off; pid {folder}/pid; events {{}}"
        f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; root {folder}; }} }}"
    )
    yield from web([BUILT / "servers/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"], port, has_worker=True)


def gunicorn(folder, port, module="shop"):
    options = ["--bind", f"127.0.0.1:{port}", "--log-level", "warning", "--pythonpath", SOURCES]
    command = [PROGRAMS / "python", "-B", "-m", "gunicorn", *options, f"{module}:application"]
    yield from web(command, port, has_worker=True)


def aspnet(folder, port):
    yield from web(["target/samples/8/root/dotnet", BUILT / "dotnet/Billing.dll", "serve", port], port)


def tomcat(folder, port):
    options = ["-XX:+UseG1GC", "-Xmx256m", "-cp", f"{BUILT}/tomcat:{BUILT}/tomcat/*"]
    yield from web(["target/runtimes/java17/bin/java", *options, "Shop", folder, port], port)


def express(folder, port, script="shop.js"):
    os.environ["NODE_PATH"] = str(BUILT / "servers/express/node_modules")
    yield from web(["node", SOURCES / script, port], port)


@contextlib.contextmanager
def redis_session(folder, port, *options):
    """Yields the pid, and a function that sends a command whose reply is one line."""
    options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder, *options]
    with running([PROGRAMS / "redis-server", *options], port) as pid:
        with socket.create_connection(("127.0.0.1", port)) as client, client.makefile() as replies:

            def send(command):
                client.sendall(f"{command}\r\n".encode())
                reply = replies.readline()
                assert reply[0] in "+:$", reply

            yield pid, send


def populate(send, count):
    send(f"""EVAL "for i = 1, {count} do redis.call('SET', 'key:' .. i, string.rep('v', 400)) end" 0""")


def redis(folder, port):
    """A cache at its limit, which evicts a key for each new one."""
    with redis_session(folder, port, "--maxmemory", "40mb", "--maxmemory-policy", "allkeys-lru") as (pid, send):
        populate(send, 90_000)

        def step():
            for _ in range(20):
                send(f"SET new:{random.getrandbits(48)} {'v' * 400}")

        yield pid, step


def redis_deleted(folder, port):
    """Nine keys of ten are gone, and the rest keep nearly every page."""
    with redis_session(folder, port) as (pid, send):
        populate(send, 200_000)
        send("""EVAL "for i = 1, 200000 do if i % 10 > 0 then redis.call('DEL', 'key:' .. i) end end" 0""")
        yield pid, lambda: send("EXISTS key:10")


def postgresql(folder, port):
    """A new backend scans a table range by range, and so touches ever more of the shared buffers."""
    programs = (BUILT / "postgresql").resolve()
    data = folder / "data"
    data.mkdir()
    if UNPRIVILEGED:
        shutil.chown(data, UNPRIVILEGED["user"])
    as_owner = {"cwd": folder, "env": {"LC_ALL": "C"}, **UNPRIVILEGED}
    create = [programs / "initdb", "--no-sync", "--auth=trust", "--username=shop", data]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **as_owner)

    settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off", "--log_min_messages=panic"]
    connection = ["--host=127.0.0.1", f"--port={port}", "--username=shop", "--dbname=postgres"]
    psql = [programs / "psql", "-XAtq", "--set=ON_ERROR_STOP=1", *connection]
    with running([programs / "postgres", "-D", data, "-p", port, *settings], port, **as_owner):
        while subprocess.run([programs / "pg_isready", "--quiet", *connection]).returncode:
            time.sleep(0.1)
        table = "CREATE UNLOGGED TABLE orders AS SELECT id, repeat('o', 1000) note FROM generate_series(0, 79999) id"
        subprocess.run([*psql, "-c", table, "-c", "CREATE INDEX ON orders (id)", "-c", "ANALYZE orders"], check=True)
        with subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:

            def query(text):
                print(f"{text};", file=client.stdin, flush=True)
                return int(client.stdout.readline())

            first = 0

            def step():
                nonlocal first
                assert query(f"SELECT count(note) FROM orders WHERE id BETWEEN {first} AND {first + 159}") == 160
                first = (first + 160) % 80_000

            yield query("SELECT pg_backend_pid()"), step


SERVERS = [nginx, gunicorn, aspnet, tomcat, express, redis, redis_deleted, postgresql]


def drive(pid, step):
    print("ready", pid, flush=True)
    start = time.monotonic()
    for index in range(10 * int(os.environ.get("CORPUS_SECONDS", 600))):
        if select.select([sys.stdin], [], [], max(0, start + index / 10 - time.monotonic()))[0]:
            break
        step()
    for line in sys.stdin:
        if line == "step\n":
            step()
        print("done", flush=True)


def main():
    server = {server.__name__: server for server in SERVERS}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        # Workers run as another user.
        os.chmod(folder, 0o755)
        with contextlib.closing(server(Path(folder), free_port(), *sys.argv[2:])) as started:
            drive(*next(started))


main()
