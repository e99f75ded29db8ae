"""Start and stop commands inherit the environment of the login that runs them."""

from tests.support.cli import inv_json
from tests.support.sshd import wait_until
from tests.units.support import assert_sound, look, server_pid, where

LIBRARIES = "/opt/cuda/lib64:/home/second/my libs"


def started_from_a_login(host):
    host.run("systemctl stop neighbour")
    host.spare_logouts()
    host.manage_by_commands("second")
    host.write("/home/second/.bashrc", f"export LD_LIBRARY_PATH='{LIBRARIES}'\n", "second")
    host.login("second", "~/chatctl stop && ~/chatctl start")
    wait_until(host.generates, "production")
    assert look(host).environment["LD_LIBRARY_PATH"] == LIBRARIES
    return where(host, "second")


def audit(place):
    return inv_json("audit", *place, "--fail-on", "never", "--timeout", "90s")


def test_a_logins_library_path_is_no_drift_until_it_changes(whole_host):
    place = started_from_a_login(whole_host)
    assert_sound(audit(place))

    whole_host.write("/home/second/.bashrc", "export LD_LIBRARY_PATH=/opt/other\n", "second")
    [audited] = audit(place)["hosts"]
    [drift] = [finding for finding in audited["findings"] if finding["code"] == "argv-drift"]
    assert "/opt/other" in drift["message"]


def test_production_keeps_the_logins_library_path_through_a_census(whole_host):
    place = started_from_a_login(whole_host)
    pid = server_pid(whole_host)

    census = inv_json("census", *place, "--guard", "system", "--arm", "a CTX_SIZE=1024")

    assert (census["guard"], census["arms"][0]["verdict"]) == ("system", "fits")
    assert server_pid(whole_host) != pid
    assert look(whole_host).environment.get("LD_LIBRARY_PATH") == LIBRARIES
