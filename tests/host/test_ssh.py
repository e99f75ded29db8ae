"""Connections behave as the operator's ssh does. Every server here is a real sshd on loopback."""

import getpass
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from fleet.errors import BadInput, Refused, Unreachable
from fleet.host.openssh.hostkeys import HostKeyRefused
from fleet.host.openssh.login import LoginRefused
from fleet.host.ssh import SshHost
from tests.support.bash import bash
from tests.support.cli import ROOT
from tests.support.ports import free_port
from tests.support.sshd import Sshd, agent, keygen, public, wait_until

WHERE = bash('section port echo "${SSH_CONNECTION##* }"')


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


@pytest.fixture(params=["paramiko", "openssh"])
def transport(request):
    return request.param


def reached(config, destination="box", timeout=60, transport=None):
    """The port of the sshd that ran the script."""
    with SshHost("box", destination, config, transport=transport) as host:
        return int(host.run(WHERE, timeout=timeout)["port"].text)


def sign(authority, key, *options):
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "t", *options, key], check=True)
    return Path(f"{key}-cert.pub")


class Relay:
    """A network in front of an sshd, which can drop connections or go silent."""

    def __init__(self, sshd, drop_first=0):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.options = {"Port": self.listener.getsockname()[1], "HostKeyAlias": sshd.name}
        self.config = sshd.client_config(**self.options)
        self.silent = False
        self.calls = 0
        self.sockets = []
        threading.Thread(target=self._serve, args=(sshd.port, drop_first), daemon=True).start()

    def _serve(self, port, drop_first):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                self.calls += 1
                if self.calls <= drop_first:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", port))
                self.sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.silent:
                    sink.sendall(data)

    def cut(self):
        while self.sockets:
            with self.sockets.pop() as connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()


class TestConfiguration:
    def test_include_match_and_trailing_comments_are_honoured(self, sshd, tmp_path):
        included = sshd.client_config(Port=None, ProxyJump="none", ForwardAgent="/no/such")
        config = tmp_path / "config"
        config.write_text(
            f"Include {included}\nMatch originalhost other\n  Port 1\n"
            f"Match originalhost box\n  Port {sshd.port} # why\n"
        )
        assert reached(config) == sshd.port

    @pytest.mark.parametrize("form", ["{user}@box:{port}", "ssh://{user}@box:{port}"])
    def test_a_destination_may_carry_user_and_port(self, sshd, form):
        config = sshd.client_config(Port=None, User="nobody")
        assert reached(config, form.format(user=getpass.getuser(), port=sshd.port)) == sshd.port

    def test_paths_may_hold_spaces_and_tokens(self, sshd, tmp_path):
        folder = tmp_path / "my keys"
        folder.mkdir()
        sshd.key.rename(folder / f"box-{sshd.port}")
        sshd.known_hosts.rename(folder / "known hosts")
        config = sshd.client_config(
            IdentityFile=f'"{folder}/%n-%p"', UserKnownHostsFile=f'/no/such "{folder}/known hosts"'
        )
        assert reached(config) == sshd.port

    def test_a_name_never_reaches_the_shell_of_a_proxy_command(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "config").write_text("ProxyCommand false %h\n")
        with pytest.raises(BadInput, match="not an SSH destination"):
            reached(tmp_path / "config", "$(>ran)")
        assert not (tmp_path / "ran").exists()

    def test_a_broken_configuration_is_reported_with_its_line(self, tmp_path):
        (tmp_path / "config").write_text("Host box\n  Prot 22\n")
        with pytest.raises(BadInput, match="line 2: Bad configuration option: prot"):
            reached(tmp_path / "config")


class TestHostKeys:
    def test_an_unknown_key_is_refused_before_any_login(self, sshd):
        sshd.known_hosts.unlink()
        listing = subprocess.check_output(["ssh-keygen", "-lf", sshd.host_keys[0]], text=True)
        with pytest.raises(HostKeyRefused, match="is unknown") as caught:
            reached(sshd.client_config())
        assert listing.split()[1] in caught.value.message
        assert f"-F {sshd.folder}/ssh_config box" in caught.value.fix
        assert sshd.logins() == 0
        assert not sshd.known_hosts.exists()

    @pytest.mark.parametrize("checking", ["yes", "accept-new", "no"])
    def test_a_changed_key_is_refused_with_a_fix_that_works(self, sshd, tmp_path, checking):
        sshd.known_hosts.write_text(f"# old\n{sshd.name} {public(keygen(tmp_path / 'old'))}\n")
        with pytest.raises(HostKeyRefused, match=r"has changed.*known_hosts:2") as caught:
            reached(sshd.client_config(StrictHostKeyChecking=checking))
        assert sshd.logins() == 0
        subprocess.run(shlex.split(re.search("`(.*?)`", caught.value.fix)[1]), check=True)
        assert sshd.known_hosts.read_text() == "# old\n"

    @pytest.mark.parametrize("hashed", ["yes", "no"])
    def test_accept_new_records_a_key_that_ssh_then_trusts(self, sshd, hashed):
        sshd.known_hosts.write_text("# mine\n")
        reached(sshd.client_config(StrictHostKeyChecking="accept-new", HashKnownHosts=hashed))
        strict = sshd.client_config(StrictHostKeyChecking="yes")
        subprocess.run(["ssh", "-F", strict, "box", "true"], check=True)
        assert ("127.0.0.1" in sshd.known_hosts.read_text()) == (hashed == "no")

    @pytest.mark.parametrize(
        ("lines", "trusted"),
        [
            ("@cert-authority *.example {old}\n@revoked * {old}\nrubbish\n{name}  {key} c", True),
            ("{name} {old}\n{name} {key}", True),
            ("other,[127.0.0.?]:* {key}\r", True),
            ("127.0.0.1 {key}", True),
            ("[127.*]:*,!{name} {key}", False),
            ("[127.0.0.1]:1 {key}", False),
            ("#{name} {key}", False),
            ("{name} {key}\n@revoked * {key}", False),
            ("@cert-authority * {key}", False),
        ],
    )
    def test_known_hosts_means_what_it_means_to_ssh(self, sshd, tmp_path, lines, trusted):
        old, key = public(keygen(tmp_path / "old")), public(sshd.host_keys[0])
        sshd.known_hosts.write_text(lines.format(name=sshd.name, old=old, key=key) + "\n")
        config = sshd.client_config(StrictHostKeyChecking="yes", UpdateHostKeys="no")
        theirs = subprocess.run(["ssh", "-F", config, "box", "true"], capture_output=True)
        try:
            ours = reached(config) == sshd.port
        except HostKeyRefused:
            ours = False
        assert (ours, theirs.returncode == 0) == (trusted, trusted)

    def test_names_that_ssh_keygen_hashed_are_found(self, sshd):
        subprocess.run(["ssh-keygen", "-Hf", sshd.known_hosts], check=True, capture_output=True)
        assert reached(sshd.client_config(), transport="paramiko") == sshd.port

    @pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
    def test_the_kind_of_key_on_file_is_asked_for(self, tmp_path, kind):
        with Sshd(tmp_path, host_keys=(kind, "ed25519")) as sshd:
            assert reached(sshd.client_config(), transport="paramiko") == sshd.port

    @pytest.mark.parametrize("as_krl", [True, False])
    def test_a_revocation_list_is_enforced(self, sshd, tmp_path, as_krl):
        def listing(key):
            if not as_krl:
                return f"{key}.pub"
            subprocess.run(["ssh-keygen", "-qkf", tmp_path / "krl", f"{key}.pub"], check=True)
            return tmp_path / "krl"

        assert reached(sshd.client_config(RevokedHostKeys=listing(sshd.key))) == sshd.port
        with pytest.raises(HostKeyRefused, match="revoked"):
            reached(sshd.client_config(RevokedHostKeys=listing(sshd.host_keys[0])))

    @pytest.mark.parametrize(
        ("signer", "options", "trusted"),
        [
            ("ca", ["-n", "127.0.0.1"], True),
            ("ca", ["-n", "elsewhere"], False),
            ("ca", ["-n", "127.0.0.1", "-V", "-2d:-1d"], False),
            ("stranger", ["-n", "127.0.0.1"], False),
        ],
    )
    def test_a_host_certificate_is_checked(self, tmp_path, signer, options, trusted):
        sshd = Sshd(tmp_path)
        keys = {name: keygen(tmp_path / name) for name in ("ca", "stranger")}
        sshd.settings.append(
            f"HostCertificate {sign(keys[signer], sshd.host_keys[0], '-h', *options)}"
        )
        sshd.known_hosts.write_text(f"@cert-authority * {public(keys['ca'])}\n")
        with sshd, suppress(HostKeyRefused):
            reached(sshd.client_config())
        assert sshd.logins() == int(trusted)


class TestLogin:
    @pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
    def test_missing_and_refused_keys_are_passed_over(self, sshd, tmp_path, kind):
        sshd.authorized.write_text(public(keygen(tmp_path / "right", kind)))
        config = sshd.client_config(IdentityFile="/no/such")
        more = f"  IdentityFile {sshd.key}\n  IdentityFile {tmp_path}/right\n"
        config.write_text(config.read_text() + more)
        assert reached(config, transport="paramiko") == sshd.port

    def test_a_refused_login_names_the_keys_and_is_tried_once_by_each_transport(self, sshd):
        sshd.authorized.write_text("")
        with Relay(sshd) as relay, pytest.raises(LoginRefused, match=f"Offered: {sshd.key}"):
            reached(relay.config)
        assert relay.calls == 2  # Fabric's, then ssh's.

    def test_a_key_with_a_passphrase_is_sent_to_ssh_add(self, sshd, tmp_path):
        locked = keygen(tmp_path / "locked", passphrase="open sesame")
        sshd.authorized.write_text(public(locked))
        with pytest.raises(LoginRefused, match=r"locked needs a passphrase.*ssh-add"):
            reached(sshd.client_config(IdentityFile=locked))

    @pytest.mark.parametrize("suffix", ["", ".pub"])
    def test_the_configured_key_goes_first_from_a_crowded_agent(self, sshd, tmp_path, suffix):
        others = [keygen(tmp_path / f"other{n}") for n in range(7)]
        with agent(tmp_path, *others, sshd.key) as address:
            sshd.key.unlink()
            config = sshd.client_config(IdentityAgent=address, IdentityFile=f"{sshd.key}{suffix}")
            assert reached(config, transport="paramiko") == sshd.port

    def test_too_many_keys_are_a_refused_login_and_no_network_error(self, sshd, tmp_path):
        with agent(tmp_path, *(keygen(tmp_path / f"other{n}") for n in range(8))) as address:
            config = sshd.client_config(IdentityAgent=address, IdentityFile="/no/such")
            with pytest.raises(LoginRefused, match="Offered: other0"):
                reached(config)

    def test_identities_only_keeps_the_agents_other_keys_back(self, sshd, tmp_path, monkeypatch):
        options = {"IdentityAgent": None, "IdentityFile": keygen(tmp_path / "wrong")}
        with agent(tmp_path, sshd.key) as address:
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            assert reached(sshd.client_config(**options)) == sshd.port
            with pytest.raises(LoginRefused):
                reached(sshd.client_config(**options, IdentitiesOnly="yes"))

    def test_many_threads_sign_through_one_agent(self, sshd, tmp_path):
        with agent(tmp_path, sshd.key) as address, ThreadPoolExecutor(16) as pool:
            config = sshd.client_config(IdentityAgent=address, IdentityFile="/no/such")
            assert list(pool.map(reached, [config] * 16)) == [sshd.port] * 16

    @pytest.mark.parametrize("kind", ["ed25519", "rsa"])
    @pytest.mark.parametrize("place", ["beside", "named", "agent"])
    def test_a_user_certificate_is_offered(self, tmp_path, place, kind):
        authority, key = keygen(tmp_path / "ca"), keygen(tmp_path / "certified", kind)
        certificate = sign(authority, key, "-n", getpass.getuser())
        with (
            Sshd(tmp_path, f"TrustedUserCAKeys {authority}.pub") as sshd,
            agent(tmp_path, key) as a,
        ):
            options = {"IdentityFile": key}
            if place == "named":
                options["CertificateFile"] = certificate.rename(tmp_path / "elsewhere")
            if place == "agent":
                options = {"IdentityFile": "/no/such", "IdentityAgent": a}
            assert reached(sshd.client_config(**options)) == sshd.port


class TestJumps:
    @pytest.fixture
    def bastion(self, tmp_path, sshd):
        with Sshd(tmp_path / "bastion", f"PermitOpen 127.0.0.1:{sshd.port}") as server:
            yield server

    @pytest.fixture
    def config(self, tmp_path, sshd, bastion):
        (tmp_path / "config").write_text(sshd.stanza(ProxyJump="gate") + bastion.stanza("gate"))
        return tmp_path / "config"

    def test_hops_are_taken_in_order_and_closed(self, sshd, bastion, config, tmp_path):
        with Sshd(tmp_path / "outer", f"PermitOpen 127.0.0.1:{bastion.port}") as outer:
            jumps = f"outer,{getpass.getuser()}@gate:{bastion.port}"
            config.write_text(
                sshd.stanza(ProxyJump=jumps) + bastion.stanza("gate") + outer.stanza("outer")
            )
            assert reached(config) == sshd.port
            assert (outer.logins(), bastion.logins()) == (1, 1)
            sessions = Path(f"/proc/{outer.process.pid}/task/{outer.process.pid}/children")
            wait_until(lambda: not sessions.read_text(), "the hops to close")

    def test_the_bastions_key_is_checked(self, bastion, config):
        bastion.known_hosts.write_text("")
        with pytest.raises(HostKeyRefused, match="jump host"):
            reached(config)

    def test_a_bastion_that_refuses_the_login_is_named(self, bastion, config):
        bastion.authorized.write_text("")
        with pytest.raises(LoginRefused, match=r"jump host.*Permission denied"):
            reached(config)

    def test_a_proxy_command_gets_the_real_port(self, sshd, config):
        stanza = sshd.stanza(ProxyCommand=f"ssh -F {config} -W %h:%p gate")
        (sshd.folder / "proxied").write_text(stanza)
        assert reached(sshd.folder / "proxied") == sshd.port

    def test_a_proxy_that_dies_is_quoted(self, sshd):
        with pytest.raises(Unreachable, match="no tunnel today"):
            reached(sshd.client_config(ProxyCommand="sh -c 'echo no tunnel today >&2'"))

    def test_ctrl_c_on_the_terminal_leaves_the_jump_up(self, sshd, bastion, config):
        program = (
            "import os, signal, sys, pathlib\n"
            "from fleet.host.ssh import SshHost\n"
            "from tests.support.bash import bash\n"
            "signal.signal(signal.SIGINT, lambda *_: None)\n"
            "with SshHost('box', config=pathlib.Path(sys.argv[1])) as host:\n"
            "    host.run(bash('true'), timeout=60)\n"
            f"    os.killpg(0, {signal.SIGINT:d})\n"
            "    host.run(bash('sleep 0.3'), timeout=60)\n"
        )
        argv = [sys.executable, "-c", program, config]
        subprocess.run(argv, cwd=ROOT, start_new_session=True, check=True)
        assert (bastion.logins(), sshd.logins()) == (1, 1)


FDPASS = """\
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as far:
    socket.send_fds(socket.socket(fileno=1), [b"x"], [far.fileno()])
"""


class TestWhatOnlySshCanDo:
    def only_by_ssh(self, sshd, config):
        assert reached(config) == sshd.port
        with pytest.raises(LoginRefused, match="paramiko transport cannot"):
            reached(config, transport="paramiko")

    def test_a_pkcs8_key(self, sshd, tmp_path):
        key = tmp_path / "pkcs8"
        subprocess.run(
            ["ssh-keygen", "-qt", "ecdsa", "-m", "PKCS8", "-N", "", "-f", key], check=True
        )
        sshd.authorized.write_text(public(key))
        self.only_by_ssh(sshd, sshd.client_config(IdentityFile=key))

    def test_a_proxy_that_passes_its_socket(self, sshd, tmp_path):
        (tmp_path / "pass.py").write_text(FDPASS)
        proxy = f"{sys.executable} {tmp_path}/pass.py %p"
        self.only_by_ssh(sshd, sshd.client_config(ProxyCommand=proxy, ProxyUseFdpass="yes"))

    @pytest.mark.parametrize(
        ("keyword", "value"),
        [("KnownHostsCommand", "/bin/cat {}"), ("NoHostAuthenticationForLocalhost", "yes")],
    )
    def test_a_host_key_that_is_in_no_file(self, sshd, keyword, value):
        options = {"UserKnownHostsFile": "/dev/null", keyword: value.format(sshd.known_hosts)}
        self.only_by_ssh(sshd, sshd.client_config(StrictHostKeyChecking="yes", **options))

    @pytest.mark.parametrize("side", ["server", "client"])
    @pytest.mark.parametrize(
        "setting",
        [
            "KexAlgorithms sntrup761x25519-sha512@openssh.com",
            "Ciphers chacha20-poly1305@openssh.com",
        ],
    )
    def test_an_algorithm_that_paramiko_lacks(self, tmp_path, side, setting):
        with Sshd(tmp_path, *[setting] * (side == "server")) as sshd:
            self.only_by_ssh(
                sshd, sshd.client_config(**dict([setting.split()] * (side == "client")))
            )

    def test_the_operators_open_master_is_used_and_left_open(self, sshd, tmp_path_factory):
        folder = tmp_path_factory.mktemp("m")
        config = sshd.client_config(ControlMaster="auto", ControlPath=folder / "%p")
        assert reached(config) == sshd.port and not list(folder.iterdir())
        with subprocess.Popen(["ssh", "-F", config, "-N", "box"]) as master:
            try:
                wait_until((folder / str(sshd.port)).exists, "the master")
                sshd.authorized.write_text("")
                assert reached(config) == reached(config) == sshd.port
                assert (master.poll(), sshd.logins()) == (None, 2)
            finally:
                master.terminate()

    def test_an_entry_made_for_a_terminal_runs_only_the_script(self, sshd, tmp_path):
        config = sshd.client_config(
            RequestTTY="force",
            RemoteCommand="exit 3",
            PermitLocalCommand="yes",
            LocalCommand=f"touch {tmp_path}/ran",
            LocalForward=f"{sshd.port} 127.0.0.1:{sshd.port}",
            ExitOnForwardFailure="yes",
            ControlPersist="1h",
            LogLevel="QUIET",
        )
        assert reached(config, transport="openssh") == sshd.port
        assert not (tmp_path / "ran").exists()

    def test_a_controller_that_is_killed_leaves_no_login_behind(self, sshd):
        program = (
            "import os, sys, pathlib\n"
            "from fleet.host.ssh import SshHost\n"
            "host = SshHost('box', config=pathlib.Path(sys.argv[1]), transport='openssh')\n"
            "host.connect(60)\n"
            "os.kill(os.getpid(), 9)\n"
        )
        subprocess.run([sys.executable, "-c", program, sshd.client_config()], cwd=ROOT)
        sessions = Path(f"/proc/{sshd.process.pid}/task/{sshd.process.pid}/children")
        wait_until(lambda: not sessions.read_text(), "the login to end")
        assert sshd.logins() == 1


class TestNetwork:
    def test_scripts_share_one_connection(self, sshd, transport):
        with SshHost("box", config=sshd.client_config(), transport=transport) as host:
            for _ in range(15):
                host.run(WHERE, timeout=60)
        assert sshd.logins() == 1

    def test_connections_never_rebuild_the_configuration_that_they_share(self, sshd, monkeypatch):
        reached(sshd.client_config())
        monkeypatch.delattr("invoke.config.Config.merge")
        assert reached(sshd.client_config()) == sshd.port

    def test_a_closed_port_is_unreachable(self, sshd, transport):
        port = free_port()
        with pytest.raises(Unreachable, match=f"127.0.0.1:{port}: Connection refused"):
            reached(sshd.client_config(Port=port, HostKeyAlias=sshd.name), transport=transport)

    def test_dropped_connections_are_tried_again_quietly(self, sshd, capfd, transport):
        with Relay(sshd, drop_first=2) as relay:
            assert reached(relay.config, transport=transport) == sshd.port
        assert (relay.calls, capfd.readouterr().err) == (3, "")

    def test_a_peer_that_never_speaks_costs_only_the_deadline(self, sshd, transport):
        with Relay(sshd) as relay, pytest.raises(Unreachable, match="within 1s"):
            relay.silent = True
            reached(relay.config, timeout=1, transport=transport)

    def test_a_peer_that_goes_silent_is_dropped_and_dialled_again(self, sshd, transport):
        with Relay(sshd) as relay, SshHost("box", config=relay.config, transport=transport) as host:
            host.run(WHERE, timeout=60)
            relay.silent = True
            with pytest.raises(Unreachable, match="within 1s"):
                host.run(WHERE, timeout=1)
            relay.silent = False
            assert host.run(WHERE, timeout=60)["port"].ok

    def test_a_drop_between_scripts_goes_unnoticed(self, sshd, transport):
        with Relay(sshd) as relay, SshHost("box", config=relay.config, transport=transport) as host:
            host.run(WHERE, timeout=60)
            relay.cut()
            assert host.run(WHERE, timeout=60)["port"].ok

    def test_a_script_cut_off_is_never_run_again(self, sshd, tmp_path, transport):
        runs = tmp_path / "runs"
        script = bash('echo ran >>"$FILE"; while echo; do sleep 0.1; done', FILE=str(runs))
        with (
            Relay(sshd) as relay,
            SshHost("box", config=relay.config, transport=transport) as host,
            ThreadPoolExecutor() as pool,
        ):
            call = pool.submit(host.run, script, timeout=60)
            wait_until(lambda: runs.exists() and runs.read_text(), "the script to start")
            relay.cut()
            with pytest.raises(Unreachable, match="was lost"):
                call.result()
        assert runs.read_text() == "ran\n"

    def test_an_account_without_a_shell_is_refused_in_its_own_words(self, tmp_path, transport):
        sshd = Sshd(tmp_path, "ForceCommand echo This account is closed; exit 1")
        with sshd, pytest.raises(Refused, match="This account is closed"):
            reached(sshd.client_config(), transport=transport)
