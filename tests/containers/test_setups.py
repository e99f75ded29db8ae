"""Compose projects as people write them take the round: adopt, audit, census, promote, rollback.

Each entry of setups/*.yaml has the project's `files`, the lines that the promotion `writes`, and
the `findings` that are true of it. It may have commands to run `before` and `after` its start,
options for `up`, the `images` that it needs, a URL that shows it `ready`, and its own `arm`.
"""

import difflib
import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.containers import images
from tests.containers.shapes import PROJECT, Running, inventory
from tests.support.cli import inv_json
from tests.support.sshd import wait_until

SETUPS = {
    name: setup
    for path in sorted(Path(__file__).with_name("setups").glob("*.yaml"))
    for name, setup in YAML(typ="safe", pure=True).load(path).items()
}
ANSWERS = """
addresses='{{range .NetworkSettings.Networks}}{{.IPAddress}} {{end}}'
for ip in $(docker inspect -f "$addresses" $(docker ps -q)); do
    curl -skfm 1 -o /dev/null %s && echo up
done
true
"""


def start(host, setup):
    host.run(f"install -d -o dock {PROJECT}")
    for name in setup.get("images", ["llama"]):
        getattr(images, name)(host)
    for name, text in setup["files"].items():
        host.run(f"install -d -o dock $(dirname {PROJECT}/{name})")
        host.write(f"{PROJECT}/{name}", text, "dock")
    host.run(f"cd {PROJECT}; chmod -R a+rx .; {setup.get('before', '')}")
    host.login("dock", f"cd {PROJECT} && docker compose {setup.get('up', '')} up -d --pull never")
    url = setup.get("ready", "http://$ip:8080/health")
    wait_until(lambda: host.run(ANSWERS % url), "production", 90)
    host.run(setup.get("after", "true"))


def _why(census):
    reasons = [arm.get("reason") for arm in census.get("arms", ())]
    return json.dumps([census.get("error"), census.get("problems"), reasons])


def _marks(setup):
    known = [pytest.mark.xfail(reason=setup["fails"], strict=True)] if "fails" in setup else []
    return [*known, pytest.mark.optin]


@pytest.mark.parametrize("name", [pytest.param(n, marks=_marks(s)) for n, s in SETUPS.items()])
def test_a_project_takes_the_round(container_host, private_state, name):
    host, setup = container_host, SETUPS[name]
    host.run("docker volume prune --all --force")
    start(host, setup)
    running = Running(setup.get("account", "dock"), {})
    place = ("--host", "whole", "--inventory", inventory(host, running, services=False))

    def texts():
        return "".join(host.path(f"{PROJECT}/{name}").read_text() for name in setup["files"])

    before, adoption = texts(), inv_json("adopt", *place)
    assert (len(adoption["services"]), adoption["left_out"]) == (1, [])
    [audited] = inv_json("audit", *place, code=None)["hosts"]
    codes = sorted(finding["code"] for finding in audited["findings"])
    assert codes == setup.get("findings", []), json.dumps(audited["findings"])

    written = setup.get("arm", "--ctx-size=1024")
    census = inv_json("census", *place, "--probes", "none", "--arm", f"a {written}", code=None)
    assert [arm.get("verdict") for arm in census.get("arms", ())] == ["fits"], _why(census)
    assert census["arms"][0]["served"]["context_per_slot"] == 1024

    promotion = inv_json("promote", *place, "--arm", "a", code=None)
    assert promotion.get("state") == "applied", json.dumps(promotion)
    lines = difflib.ndiff(before.splitlines(), texts().splitlines())
    assert [line[2:].strip() for line in lines if line[0] == "+"] == setup["writes"]

    assert (inv_json("rollback", *place)["state"], texts()) == ("applied", before)
    stored = [path.read_text() for path in private_state.rglob("*") if path.is_file()]
    assert "sk-of-the" not in "".join([*stored, json.dumps([adoption, census, promotion])])
