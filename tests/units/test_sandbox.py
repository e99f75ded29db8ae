"""An arm has what production has and is held as it is, or else production does not stop."""

import re

import pytest

from tests.support.cli import inv, inv_json
from tests.units.shapes import FLAGS, HARDENING, HIDE_KEY_FILE, KEY_FILE, PLAIN_KEY
from tests.units.support import (
    ARM,
    LOOK_AT_THE_ARM,
    NO_SCRIPT,
    Shape,
    census,
    gives_a_token,
    install,
    look,
    seen,
    server_pid,
    where,
)

SCRIPT = "/srv/llm/start.sh"
WITH_SCRIPT = {**NO_SCRIPT, "script": SCRIPT}
HELD = f"""
User=llm
SupplementaryGroups=video
MemoryMax=3G
DevicePolicy=closed
DeviceAllow=/dev/null rw
DeviceAllow=char-drm r
Nice=3
LimitNOFILE=777
InaccessiblePaths=/var/backups
{HARDENING}
"""
LOOK_INSIDE = """
echo "homes=$(ls /home)"
echo "shared_tmp=$(ls /tmp | grep -c of-the-host)"
echo "etc=$([[ -w /etc ]] && echo writable || echo read-only)"
echo "backups=$(stat -c %a /var/backups)"
"""
CREDENTIALS = ("Uid", "Gid", "Groups", "Umask", "NoNewPrivs", "CapBnd", "CapEff", "Seccomp")


@pytest.mark.parametrize(
    ("start", "service"),
    [pytest.param(f"<SERVER> {FLAGS}", NO_SCRIPT, marks=pytest.mark.optin), (SCRIPT, WITH_SCRIPT)],
    ids=["direct", "script"],
)
def test_an_arm_has_productions_user_sandbox_and_limits(whole_host, start, service):
    host = whole_host
    files = {SCRIPT: f'#!/bin/bash\nexec <SERVER> {FLAGS} "$@"\n'}
    install(host, Shape(f"{HELD}ExecStart={start}", files, prepare="touch /tmp/of-the-host"))
    host.write("/run/look-inside", LOOK_INSIDE)
    production = look(host)
    inside = {"homes": "", "shared_tmp": "0", "etc": "read-only", "backups": "0"}
    assert inside.items() <= production.facts.items()
    assert production.unit["MemoryMax"] == [str(3 << 30)]
    assert "char-drm r" in production.unit["DeviceAllow"]

    census(where(host, command=LOOK_AT_THE_ARM, **service))

    def hold(process):
        return {name: process.status[name] for name in CREDENTIALS} | process.facts | process.unit

    arm = seen(host)
    assert "1024" in arm.argv
    assert hold(arm) == hold(production)


def uses_its_runtime_directory(user):
    script = f"""#!/bin/bash
set -eu
rm -f "$RUNTIME_DIRECTORY"/*.slot
echo $$ >"$RUNTIME_DIRECTORY/pid"
echo started >>"$STATE_DIRECTORY/starts"
exec <SERVER> {FLAGS} --slot-save-path "$RUNTIME_DIRECTORY" "$@"
"""
    service = f"User={user}\nRuntimeDirectory=llm\nStateDirectory=llm\nExecStart={SCRIPT}"
    return Shape(service, {SCRIPT: script})


@pytest.mark.parametrize("user", ["llm", "passing\nDynamicUser=yes"], ids=["static", "dynamic"])
@pytest.mark.optin
def test_a_look_at_a_script_leaves_productions_folders_alone(whole_host, user):
    host = whole_host
    install(host, uses_its_runtime_directory(user))
    host.write("/run/llm/saved.slot", "a conversation\n")
    host.run("chown --reference=/run/llm /run/llm/saved.slot")
    folders = "/run/llm /var/lib/llm/"
    listing = f"find {folders} -printf '%p %i %U %m %T@\\n'; grep -r '' {folders}"
    before = host.run(listing), server_pid(host)
    place = where(host, **WITH_SCRIPT)

    [arm] = inv_json("preflight", *place, "--arm", ARM)["arms"]
    assert arm["ok"]
    assert (host.run(listing), server_pid(host)) == before

    [audited] = inv_json("audit", *place, "--quick", "--fail-on", "critical")["hosts"]
    assert audited["services"][0]["can_start"]
    assert (host.run(listing), server_pid(host)) == before


NEEDS_A_CREDENTIAL = Shape(
    "User=limited\nLoadCredential=key:/etc/llm/key\n"
    f"ExecStart=<SERVER> {FLAGS} --api-key-file %d/key",
    KEY_FILE,
    prepare=HIDE_KEY_FILE,
    key=PLAIN_KEY,
)


@pytest.mark.parametrize(
    ("setting", "shape", "service"),
    [
        ("LoadCredential", NEEDS_A_CREDENTIAL, NO_SCRIPT),
        ("RuntimeDirectory", uses_its_runtime_directory("limited"), WITH_SCRIPT),
    ],
    ids=["credential", "runtime-directory"],
)
def test_a_weaker_guard_refuses_an_arm_that_needs_systemd(whole_host, setting, shape, service):
    """The unit runs as the account that logs in, so the setting is all that stands in the way."""
    host = whole_host
    install(host, shape)
    pid = server_pid(host)

    done = inv("census", *where(host, "limited", **service), "--arm", ARM, code=3)

    said = " ".join((done.stdout + done.stderr).split())
    assert setting in said
    assert re.search(r"system`? guard|--guard[ =]system", said), said
    assert server_pid(host) == pid
    assert gives_a_token(host, shape.key)
