"""llama-swap's own command line, and the llama-server commands that it runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from posixpath import basename

from fleet.engines import flags
from fleet.engines.api import ListedModel
from fleet.engines.commandline import Role
from fleet.engines.flags import FlagEdit, Gate, Option
from fleet.engines.llamacpp import options
from fleet.engines.llamacpp.commandline import COMMANDLINE as LLAMA_SERVER
from fleet.engines.llamacpp.commandline import LlamaCommandLine
from fleet.engines.llamaswap import config, editing
from fleet.engines.model_commands import CommandPerModel, ModelsFile
from fleet.errors import BadInput
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings

_PROGRAM = re.compile(r"llama-swap(?!.*\.(sh|bash|py|env|log|service|ya?ml)$)([-_.].*)?")
_CONFIG, _CONFIG_FOLDER, _LISTEN, _CERTIFICATE, _KEY = _OWN = tuple(
    Option((f"--{name}", f"-{name}"))
    for name in ("config", "config-dir", "listen", "tls-cert-file", "tls-key-file")
)
_ADDRESS = (*options.BIND.spellings, *options.PORT.spellings)


class SwapCommandLine(LlamaCommandLine, CommandPerModel):
    """A command that is not llama-swap's own is a model's, and is read as llama-server's."""

    def entrypoint(self, image: str) -> tuple[str, ...]:
        return ("/app/llama-swap", "-config", "/app/config.yaml") if "llama-swap" in image else ()

    def recognises(self, argv: Sequence[str]) -> bool:
        return bool(argv) and _PROGRAM.fullmatch(basename(argv[0])) is not None

    def read(self, command: Command) -> Settings:
        if not self.recognises(command.argv):
            return super().read(command)
        given = flags.Arguments.of(command)
        tls = bool(given.text(_CERTIFICATE) and given.text(_KEY))
        bind, _, port = (given.text(_LISTEN) or (":8443" if tls else ":8080")).rpartition(":")
        return Settings(
            port=int(port) if re.fullmatch(r"[0-9]{1,5}", port) else None,
            bind=bind or "0.0.0.0",
            files=tuple(filter(None, map(given.text, (_CONFIG, _CERTIFICATE, _KEY)))),
            # A folder's files may add macros and models to those of the one file.
            presets=None if given.has(_CONFIG_FOLDER) else given.text(_CONFIG),
            tls=tls,
            many_models=True,
        )

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role == "presets":
            return (_own_flag(_CONFIG, value),)
        if role in ("port", "bind") and self.recognises(argv):
            # One flag holds both, and only an arm is ever moved.
            return (_own_flag(_LISTEN, f"127.0.0.1:{value}"),) if role == "port" else ()
        return super().set_role(role, value, argv)

    def checks(self, command: Command) -> Mapping[str, Command]:
        if not self.recognises(command.argv):
            return super().checks(command)
        # It parses every flag first, and then exits before it reads its configuration.
        program, *words = command.argv
        return {"version": replace(command, argv=(program, "--version", *words))}

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        if not self.recognises(command.argv):
            return super().gate(command, outcomes)
        if problem := flags.cannot_run(command.argv[0], outcomes.get("version")):
            return Gate("none", (problem,))
        said = outcomes["version"]
        version = re.search(r"(?m)^version: (\S+)", said.output)
        problems = (said.output.partition("\n")[0][:300],) if said.status else ()
        return Gate("parsed", problems, version[1] if version else None)

    def configured(self, file: ModelsFile) -> tuple[ListedModel, ...]:
        return tuple(
            replace(model_with(name, model.argv), env=model.env, aliases=model.aliases)
            for name, model in config.read_models(file).items()
        )

    def understands(self, model: ListedModel) -> bool:
        return LLAMA_SERVER.recognises(model.arguments)

    def is_the_proxys(self, edit: FlagEdit) -> bool:
        return any(flag in option.spellings for option in _OWN for flag in edit.spellings)

    def with_command(
        self, file: ModelsFile, model: str, edits: Sequence[FlagEdit], program: str | None
    ) -> str:
        for edit in edits:
            if not set(edit.spellings).isdisjoint(_ADDRESS):
                why = f"llama-swap would not find {model} with another {edit.spellings[0]}"
                raise BadInput(why, "Take that flag out.")
            file = editing.with_flag(file, model, edit)
        return (editing.with_program(file, model, program) if program else file).text

    def with_variables(self, file: ModelsFile, model: str, variables: Mapping[str, str]) -> str:
        for name, value in variables.items():
            file = editing.with_variable(file, model, name, value)
        return file.text

    def for_an_arm(self, file: ModelsFile, model: str, variables: Mapping[str, str]) -> str:
        return config.private_copy(file, model, variables)

    def as_served(self, proxy: Command, model: ListedModel) -> Command:
        own = self.read(proxy)
        address = ("--host", str(own.bind), "--port", str(own.port or 0))
        argv = (*flags.without(model.arguments, _ADDRESS), *address)
        return Command(argv, {**proxy.env, **model.env}, proxy.cwd)


def model_with(name: str, argv: tuple[str, ...]) -> ListedModel:
    """A model that is not loaded, as its command describes it."""
    if not any(LLAMA_SERVER.recognises(argv[place:]) for place in range(len(argv))):
        # Another server may not even generate text.
        return ListedModel(name, "unloaded", arguments=argv, fragile=True)
    settings = LLAMA_SERVER.read(Command(argv))
    return ListedModel(name, "unloaded", settings.task, settings.model, argv)


def _own_flag(option: Option, value: str) -> FlagEdit:
    return FlagEdit(option.spellings, 1, (option.spellings[0], value), aliases=option.spellings)


COMMANDLINE = SwapCommandLine()
