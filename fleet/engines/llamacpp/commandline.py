"""llama-server's command line, upstream's and ik_llama.cpp's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from fleet.engines.commandline import CommandLine, Role
from fleet.engines.flags import Arguments, FlagEdit, Gate, Option, replacement
from fleet.engines.llamacpp import config, gate, options
from fleet.engines.llamacpp.downloads import LlamaDownloads
from fleet.engines.llamacpp.presets import LlamaPresets
from fleet.host.command import Command, Outcome
from fleet.models.shards import shard_names
from fleet.records.shape import Settings, Shape
from fleet.values import Task

_PROGRAM = re.compile(r"(ik[-_])?llama[-_]server(?!.*\.(sh|bash|py|env|log|service)$)([-_.].*)?")
_OLD_PROGRAM = re.compile(r".*/(llama\w*)?server")
"""Its name until June 2024, and in packages of that time. Only its model shows what it is."""
_VARIABLE_IN_HELP = re.compile(r"\(env: (\w+)\)")
_EVERY_LAYER = 99
"""By custom `-ngl 99` or more means all; a smaller number was chosen to leave layers behind."""


class LlamaCommandLine(CommandLine):
    roles = {
        "model": options.MODEL,
        "port": options.PORT,
        "bind": options.BIND,
        "log": options.LOG,
        "context": options.CONTEXT,
        "slots": options.SLOTS,
        "presets": options.PRESETS,
    }
    presets = LlamaPresets()
    downloads = LlamaDownloads()
    full_kv_type = "f16"
    # Not all of LLAMA_: scripts have names of their own there, such as LLAMA_BIN.
    variable_prefixes = (
        *("LLAMA_ARG_", "LLAMA_LOG_", "LLAMA_API_KEY", "LLAMA_CACHE", "LLAMA_OFFLINE"),
        *("LLAMA_CHAT_TEMPLATE_KWARGS", "LLAMA_SERVER_SLOTS_DEBUG", "LLAMA_SET_ROWS"),
        *("LLAMA_GRAPH_", "LLAMA_ATTN_", "GGML_", "MTMD_"),
    )
    gpu_checks = frozenset({"devices"})

    def entrypoint(self, image: str) -> tuple[str, ...]:
        return ("/app/llama-server",) if "llama.cpp:server" in image else ()

    def recognises(self, argv: Sequence[str]) -> bool:
        named = bool(argv) and _PROGRAM.fullmatch(PurePosixPath(argv[0]).name) is not None
        if argv and not named and _OLD_PROGRAM.fullmatch(argv[0]):
            named = (Arguments(argv[1:], {}).text(options.MODEL) or "").endswith(".gguf")
        return named or len(gate.program_words(argv)) > 1

    def read(self, command: Command) -> Settings:
        given = Arguments.of(command)
        k_type, v_type = given.text(options.K_TYPE) or "f16", given.text(options.V_TYPE) or "f16"
        remote = given.text(options.HUB_MODEL) or given.text(options.MODEL_URL)
        return Settings(
            model=given.text(options.MODEL) or remote,
            projector=given.text(options.PROJECTOR) or given.text(options.PROJECTOR_URL),
            port=given.positive(options.PORT),
            bind=given.text(options.BIND),
            log=given.text(options.LOG) or command.env.get("LLAMA_LOG_FILE") or None,
            shape=_shape(given, k_type if k_type == v_type else f"{k_type}/{v_type}"),
            files=tuple(dict.fromkeys(_files(given, downloads=remote is not None))),
            host_offload=_host_offload(given),
            key_file=given.text(options.API_KEY_FILE),
            has_api_key=bool(given.text(options.API_KEY) or given.text(options.API_KEY_FILE)),
            problems=(*_misread_numbers(given), *_bad_combinations(given, v_type)),
            task=_task(given),
            context_limit=_context_limit(given),
            presets=given.text(options.PRESETS),
            api_prefix=given.text(options.API_PREFIX) or "",
            tls=bool(given.text(options.TLS_KEY) and given.text(options.TLS_CERTIFICATE)),
            many_models=(given.has(options.MODELS_DIR) or given.has(options.PRESETS))
            and not (given.text(options.MODEL) or remote),
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        edit = replacement(flag, value, options.SYNONYMS, options.RIVALS, options.LISTS)
        # A build that has this one has dropped the others.
        dropped = options.OLD_LOAD_MODES if edit.add[0] in options.LOAD_MODE.spellings else ()
        # Only a switch has a value without being given one.
        known = options.WITH_VARIABLES if value else options.SWITCHES
        variable = next(
            (one.variable for one in known if set(one.spellings) & {*edit.aliases}), None
        )
        return replace(edit, spellings=(*edit.spellings, *dropped), variable=variable)

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role != "kv_type":
            return super().set_role(role, value)
        k_type, _, v_type = value.partition("/")
        return (
            self.set_flag(options.K_TYPE.spellings[0], k_type),
            self.set_flag(options.V_TYPE.spellings[0], v_type or k_type),
        )

    def total_context(self, slots: int, context_per_slot: int) -> int:
        return slots * context_per_slot

    def checks(self, command: Command) -> Mapping[str, Command]:
        return gate.checks(command)

    def shielded(self, check: Command) -> Command:
        return config.shielded(check)

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        said = gate.judge(command, outcomes)
        defaults = gate.configured(outcomes)
        usage = outcomes["help"].output if "help" in outcomes else ""
        asked = self.read(replace(command, env={**defaults, **command.env}))
        return replace(
            said,
            problems=said.problems + asked.problems,
            borrowed=gate.borrowed_libraries(outcomes),
            defaults=defaults,
            usage=usage,
            variables=frozenset(_VARIABLE_IN_HELP.findall(usage)),
            empties=defaults.get(options.LOG.variable or ""),
        )


def _switch(given: Arguments, on: Option, off: Option) -> bool | None:
    if flag := given.last_of(on.spellings + off.spellings):
        return flag in on.spellings
    if given.has(off):
        return False
    return (given.text(on) or "").lower() in options.ON if given.has(on) else None


def _task(given: Arguments) -> Task:
    def is_on(option: Option) -> bool:
        return given.has(option) and (given.text(option) or "on").lower() in options.ON

    if is_on(options.RERANKING) or given.text(options.POOLING) == "rank":
        return "rerank"
    return "embed" if is_on(options.EMBEDDING) else "generate"


def _shape(given: Arguments, kv_type: str) -> Shape:
    context, slots = given.positive(options.CONTEXT), given.positive(options.SLOTS)
    shared: bool | None = _switch(given, options.UNIFIED, options.NOT_UNIFIED) or None
    if slots and not shared:
        context, shared = context and context // slots, False
    else:
        # Without -np, one slot on older builds and four in one pool on newer: each may use it all.
        context = min(filter(None, (context, given.positive(options.SLOT_LIMIT))), default=None)
    return Shape(slots=slots, context_per_slot=context, shared_pool=shared, kv_type=kv_type)


def _context_limit(given: Arguments) -> int | None:
    overrides = ",".join(filter(None, given.every(options.METADATA)))
    found = re.search(r"(?:^|,)[\w-]+\.context_length=int:([1-9]\d{0,8})(?:,|$)", overrides)
    return int(found[1]) if found else None


def _files(given: Arguments, *, downloads: bool) -> Iterator[str]:
    models = (options.DRAFT,) if downloads else (options.MODEL, options.DRAFT)
    for path in filter(None, map(given.text, models)):
        yield from shard_names(path)
    others = (options.PROJECTOR, options.TEMPLATE_FILE, options.API_KEY_FILE)
    yield from filter(None, map(given.text, (*others, options.TLS_KEY, options.TLS_CERTIFICATE)))
    yield from filter(None, [given.text(options.PRESETS)])
    for option in (options.SHARDS, options.LORA, options.CONTROL_VECTOR):
        for paths in given.every(option):
            yield from filter(None, (paths or "").split(","))


def _host_offload(given: Arguments) -> bool:
    layers = given.integer(options.GPU_LAYERS)
    return (
        (layers is not None and 0 <= layers < _EVERY_LAYER)
        or given.text(options.DEVICE) == "none"
        or any("=CPU" in (rule or "") for rule in given.every(options.TENSOR_OVERRIDE))
        or any(map(given.positive, (options.CPU_MOE_LAYERS, options.CPU_FFN_LAYERS)))
        or _switch(given, options.CPU_MOE, options.NO_CPU_MOE) is True
        or _switch(given, options.KV_OFFLOAD, options.NO_KV_OFFLOAD) is False
    )


def _misread_numbers(given: Arguments) -> Iterator[str]:
    """llama.cpp reads a number's leading digits and ignores the rest."""
    for option in options.WHOLE_NUMBERS:
        text = (given.text(option) or "").strip()
        if match := re.fullmatch(r"([-+]?[0-9]{1,18})([^0-9].*)", text, re.DOTALL):
            meant = int(match[1]) * 1024 if match[2] in "kK" else "a plain whole number"
            yield f"{option.spellings[0]} {text} would be read as {int(match[1])}: write {meant}"


def _bad_combinations(given: Arguments, v_type: str) -> Iterator[str]:
    no_flash = given.text(options.FLASH_ATTENTION) in options.OFF
    if no_flash and v_type not in options.PLAIN_V_TYPES:
        yield f"a {v_type} V cache needs flash attention, which --flash-attn turns off"
    if given.has(options.MODEL) and not given.text(options.MODEL):
        yield "--model is empty, so the server would start with no model"


COMMANDLINE = LlamaCommandLine()
