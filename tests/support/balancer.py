"""A real HAProxy on loopback, set up as the manual says, and a client that never pauses."""

import csv
import http.client
import json
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
import yaml

from tests.support.cli import ROOT
from tests.support.ports import free_port
from tests.support.sshd import wait_until

TOKENS = 24
FRONT = """defaults
    mode http
    retries 0
    timeout connect 5s
    timeout client 2m
    timeout server 2m
listen llm
    bind 127.0.0.1:{port}
    option httpchk GET /health
    timeout check 20s
"""


def manual(language, admin_port):
    text = (ROOT / "docs" / "no-downtime.md").read_text()
    block = re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]
    return block.replace("lb:8404", f"127.0.0.1:{admin_port}")


class Balancer:
    """It never retries, so a request that meets a stopped server fails."""

    def __init__(self, servers):
        self.port, self.admin_port = free_port(), free_port()
        self.commands = yaml.safe_load(manual("yaml", self.admin_port))
        lines = (f"    server {name} 127.0.0.1:{port} check\n" for name, port in servers.items())
        front = FRONT.format(port=self.port) + "".join(lines)
        self.configuration = front + manual("haproxy", self.admin_port)

    def servers(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=10)
        with suppress(OSError):
            connection.request("GET", "/;csv")
            rows = csv.DictReader(connection.getresponse().read().decode().splitlines())
            return {row["svname"]: row for row in rows if row["type"] == "2"}

    def states(self):
        return {name: row["status"].split()[0] for name, row in self.servers().items()}

    def stream(self):
        """Raises unless every token and the last event arrive."""
        body = {"prompt": "Once", "n_predict": TOKENS, "ignore_eos": True, "stream": True}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("POST", "/completion", json.dumps(body))
            reply = connection.getresponse()
            assert reply.status == 200, reply.status
            last = json.loads(reply.read().decode().strip().rpartition("data: ")[2])
            assert (last["stop"], last["tokens_predicted"]) == (True, TOKENS), last
        finally:
            connection.close()

    @contextmanager
    def traffic(self):
        """Yields a list with None for each whole stream, and the error of every other."""
        outcomes, done = [], threading.Event()

        def client():
            while not done.is_set():
                try:
                    outcomes.append(self.stream())
                except Exception as error:
                    outcomes.append(error)

        thread = threading.Thread(target=client)
        thread.start()
        try:
            yield outcomes
        finally:
            done.set()
            thread.join()


@contextmanager
def haproxy(folder, servers):
    """`servers` gives each name's port."""
    if not (program := shutil.which("haproxy")):
        pytest.skip("needs haproxy")
    balancer, path = Balancer(servers), folder / "haproxy.cfg"
    path.write_text(balancer.configuration)
    process = subprocess.Popen([program, "-db", "-n", "64", "-f", path])
    try:
        wait_until(balancer.servers, "HAProxy")
        yield balancer
    finally:
        process.terminate()
        process.wait()
