"""`serve` in a container, and the reload that would take GPUs away."""

import json

import pytest

from fleet.errors import Refused
from fleet.jobs.serve.job import serve_model
from fleet.service.containers.gpus import require_safe_reload
from fleet.window.survey import survey
from tests.serve.support import stop_model
from tests.support.sshd import wait_until
from tests.support.wholehost import MODEL
from tests.support.wholehost.containers import IMAGE

HUB = "/stores/hub"
SNAPSHOT = f"{HUB}/models--a--b/snapshots/1/model.gguf"
RELOADS = "journalctl -b --output cat _PID=1 | grep -c '^Reload' || true"
# A stand-in for NVIDIA's runtime: runc under its name, which opens no device.
NVIDIA = """
cd /etc/docker
sed -i 's|^{"data|{"runtimes": {"nvidia": {"path": "/usr/sbin/runc"}}, "data|' daemon.json
systemctl reload docker; until docker info | grep -q nvidia; do sleep 0.1; done
"""


def serve(host, private_state, account):
    entry = {"ssh": f"{account}@whole", "engines": {"llamacpp": {"image": IMAGE}}}
    inventory = {"ssh_config": str(host.ssh_config), "hosts": {"whole": entry}}
    (private_state / "inventory.yaml").write_text(json.dumps(inventory))
    host.run(
        f"mkdir -p {HUB}/blobs/ab {HUB}/models--a--b/{{blobs,snapshots/1}}; cd {HUB}/models--a--b\n"
        f"cp -n {MODEL} ../blobs/ab/c; ln -sf ../../blobs/ab/c blobs/c\n"
        f"ln -sf ../../blobs/c {SNAPSHOT}"
    )
    options = {"name": "m", "port": host.port, "context_length": 256}
    return serve_model(host="whole", model=SNAPSHOT, engine_args=["-ub 16"], **options)


@pytest.mark.parametrize(
    ("client", "account"),
    [("docker", "dock"), pytest.param("podman", "plain", marks=pytest.mark.optin)],
)
def test_a_model_from_the_hubs_cache_is_served_and_a_kill_leaves_no_container(
    container_host, private_state, client, account
):
    host = container_host
    host.load_image(client, account)
    served = serve(host, private_state, account)
    assert served.smoke.status == "pass", served
    [first] = host.containers(client, account).values()
    host.login(account, f"systemctl --user kill --signal KILL {served.unit}")
    wait_until(lambda: first not in host.containers(client, account).values(), "its removal", 60)
    wait_until(host.generates, "its restart", 60)
    stop_model(host="whole", name="m")
    assert host.containers(client, account) == {}


def test_systemd_is_not_reloaded_while_that_would_take_a_containers_gpus(
    container_host, private_state
):
    host = container_host
    host.load_image()
    host.run(
        f"{NVIDIA}\nusermod -aG docker admin\n"
        f"docker run -d --name trainer --runtime nvidia --entrypoint sleep {IMAGE} 999"
    )
    reloads = host.run(RELOADS)
    with host.host() as ssh, pytest.raises(Refused, match="take the GPUs from trainer"):
        require_safe_reload(ssh, survey(ssh)[0])
    assert serve(host, private_state, "admin").smoke.status == "pass"
    assert host.run("systemctl is-enabled fleet-serve-m") == "enabled"
    stop_model(host="whole", name="m")
    assert host.run(RELOADS) == reloads
    host.run("systemctl daemon-reload")
    assert host.run(RELOADS) != reloads
