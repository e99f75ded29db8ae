"""A real server as a user's unit on the lab, and an operator's commands about it."""

import secrets
import shlex

from fleet.lab.assets import llama_build
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.ports import free_port
from tests.support.sshd import wait_until

KEY = "sk-for-the-test"


class Served:
    def __init__(self, lab):
        self.lab = lab
        self.name, self.port = f"own-{secrets.token_hex(3)}", free_port()
        self.folder = lab.home / self.name
        self.folder.mkdir()
        beside = lab.run("systemctl --user show --value --property FragmentPath lab-chat")
        self.unit = f"{beside.rpartition('/')[0]}/{self.name}.service"

    def start(self, command, *variables, health="http://127.0.0.1:{}/health"):
        lines = "".join(f"Environment={variable}\n" for variable in variables)
        text = f"[Service]\n{lines}ExecStart={command}\n[Install]\nWantedBy=default.target\n"
        self.lab.run(
            f"printf %s {shlex.quote(text)} >{self.unit}\n"
            f"systemctl --user daemon-reload && systemctl --user enable --now {self.name}"
        )
        ask = f"curl -sfk -H 'Authorization: Bearer {KEY}' --noproxy '*' {health.format(self.port)}"
        wait_until(lambda: self.lab.run(ask, check=False), self.name, 40)
        found = inv_json("adopt", "--host", "box")["services"]
        return next(service for service in found if service["name"] == self.name)

    def remove(self):
        self.lab.run(
            f"systemctl --user disable --now {self.name}; rm -rf {self.unit} {self.unit}.d\n"
            "systemctl --user daemon-reload",
            check=False,
        )

    def ask(self, path, body=None):
        return post(self.port, path, body)

    def pids(self):
        """Its main process, and that one's children."""
        main = self.lab.run(f"systemctl --user show --value --property MainPID {self.name}")
        return [main, *self.lab.run(f"cat /proc/{main}/task/*/children").split()]

    def audit(self):
        """Its own part, which must be clean."""
        (host,) = inv_json("audit", "--host", "box", "--timeout", "3m", code=None)["hosts"]
        own = [f for f in host["findings"] if f["service"] == self.name]
        assert [f for f in own if f["severity"] != "info" and f["code"] != "slow"] == []
        return next(service for service in host["services"] if service["name"] == self.name)

    def census(self, *words, code=0):
        return inv_json("census", *self._own, "--yes", *words, code=code)

    def refusal(self, *words, code):
        done = inv("census", *self._own, "--yes", *words, code=code)
        return " ".join((done.stdout + done.stderr).split())

    def promote(self, census, arm):
        words = ("--host", "box", "--run", census["run_id"], "--arm", arm, "--yes")
        done = inv_json("promote", *words)
        assert done["state"] == "applied", done
        return done

    def rollback(self):
        assert inv_json("rollback", *self._own, "--yes")["state"] == "applied"

    @property
    def _own(self):
        return "--host", "box", "--service", self.name


def llama_server():
    return llama_build(9222) / "bin" / "llama-server"
