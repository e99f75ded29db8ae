"""fleet's own transient units, on real systemd."""

import shlex

from fleet.rendering import render
from tests.support.sshd import wait_until

FOLDER = """/tmp/a b$HOME ${x} %h;'"\\n`é"""
ARGUMENT = r"/system.slice/my\x2dchat.service"


def test_a_program_in_any_folder_starts_again_after_a_reload(whole_host):
    host, path = whole_host, f"{FOLDER}/program.sh"
    host.write(path, """printf '%s|' "$0" "$@" >>/tmp/calls; echo >>/tmp/calls; exec sleep 600""")
    words = shlex.join([path, "--unit=fleet-test-unit", "--", "watch", "", ARGUMENT])
    host.run(f"touch /tmp/calls\n{render('lib/transient.sh')}\ntransient_unit {words}")

    def calls():
        return host.path("/tmp/calls").read_text()

    call = f"{path}|watch||{ARGUMENT}|\n"
    wait_until(lambda: calls() == call, "its first start", 20)
    host.run("systemctl daemon-reload && systemctl restart fleet-test-unit")
    wait_until(lambda: calls() == call * 2, "its second start", 20)
