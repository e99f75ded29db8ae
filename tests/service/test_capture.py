"""What a trial start is told to look for."""

from fleet.host.command import Command
from fleet.inventory.schema import Service
from fleet.service.capture import follow
from fleet.service.definition import Definition
from fleet.service.launch import Changes
from fleet.service.state import ServiceProcess, ServiceState


def test_a_bare_program_is_looked_for_on_the_path_that_the_script_gave_the_running_server():
    definition = Definition(("/srv/run.sh",), {"PATH": "/usr/bin"}, "/")
    server = ServiceProcess(Command(("llama-server", "-c", "1"), {"PATH": "/own/bin:/usr/bin"}))
    state = ServiceState(Service(unit="chat", port=1), "active", definition, processes={7: server})
    sent = {}

    class Runner:
        def run(self, template, settings, **limits):
            sent.update(settings)
            return {}

    follow(Runner(), state, [(definition, Changes())])
    assert "/own/bin/llama-server" in sent["LAUNCH_0_COVER"]
