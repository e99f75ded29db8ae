"""A window that holds still while production is down, and another machine to ask it from."""

import json
import shlex

from tests.support import cli
from tests.support.sshd import wait_until

HOST_ADDRESS, FRIEND, STRANGER = "10.9.0.1", "10.9.0.2", "10.9.0.3"
BODY = json.dumps({"prompt": "Hi", "n_predict": 1})


def add_other_machine(host):
    """A network namespace inside the host, with the two addresses FRIEND and STRANGER."""
    host.run(f"""
        systemd-run --quiet --unit other-machine unshare --net sleep infinity
        pid=$(systemctl show --value -p MainPID other-machine)
        while [[ /proc/$pid/ns/net -ef /proc/1/ns/net ]]; do sleep 0.02; done
        ip link add to-other type veth peer name to-host netns $pid
        ip address add {HOST_ADDRESS}/24 dev to-other && ip link set to-other up
        nsenter -t $pid -n sh -c 'ip link set to-host up
            ip address add {FRIEND}/24 dev to-host && ip address add {STRANGER}/24 dev to-host'
        ln -sf /proc/$pid/ns/net /run/other-machine""")


def begin_request(host, name, url, *, source=None, connect_s=2):
    """Its HTTP status comes to be in a file, as `outcome` reads it. 000 is no answer."""
    curl = [
        "curl",
        "-skg",
        "--connect-timeout",
        str(connect_s),
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
    ]
    curl += ["--data", BODY, f"{url}/completion"]
    if source:
        curl = ["nsenter", "--net=/run/other-machine", *curl, "--interface", source]
    host.run(f"setsid --fork {shlex.join(curl)} >/tmp/outcome-{name} 2>/dev/null </dev/null")


def outcome(host, name):
    return wait_until(host.path(f"/tmp/outcome-{name}").read_text, f"the request {name}")


def waiting(host):
    return len(list(host.path("/run").glob("fleet-hold-*/waiting/*")))


def traces(host):
    """The rules, units, processes and files of any holder."""
    look = """nft list tables | grep fleet; pgrep -af 'relay[.]sh|window[.]sh holder'
        systemctl list-units --all --plain --no-legend 'fleet-hold-*'; ls -d /run/fleet-hold-*"""
    return host.run(look, check=False)


def census_held_still(host, inventory, *options):
    """Production is down until the file /tmp/go exists. The inventory has HOLDS_STILL."""
    host.run("rm -f /tmp/still /tmp/go")
    where = ("--host", "whole", "--inventory", inventory)
    controller = cli.start("census", *where, "--arm", "a", "--format", "json", *options)

    def is_still():
        assert controller.poll() is None, controller.communicate()
        return host.path("/tmp/still").exists()

    wait_until(is_still, "the arm", 180)
    return controller


HOLDS_STILL = {
    "probes": [],
    "command": "touch /tmp/still; until [ -e /tmp/go ]; do sleep 0.1; done",
}
