"""The router's presets: an INI file with a section for each model, and flags for keys."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.flags import FlagEdit, Option
from fleet.engines.llamacpp import options
from fleet.errors import BadInput
from fleet.host.command import Command

_HEADER = re.compile(r"\[[ \t]*([^]]*?)[ \t]*]")
_SETTING = re.compile(r"([A-Za-z_][\w.-]*)([ \t]*=[ \t]*)([^;#\r\n]*?)([ \t]*(?:[;#].*)?\s*)")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BEFORE_ANY_HEADER = "default"
_THE_ROUTERS_OWN = re.compile(
    r"--(no-)?(models-.*|host|port|api-.*|ssl-.*|log-file|threads-http|timeout|(web)?ui.*|path)"
)
_SOURCES = (*options.MODELS_DIR.spellings, *options.PRESETS.spellings)


class LlamaPresets:
    def takes(self, edit: FlagEdit, router: Command) -> bool:
        """The router's own command line outranks the file, for every model."""
        given = {flag for flag, _ in flags.uses(router.argv[1:])}
        is_its_own = any(map(_THE_ROUTERS_OWN.fullmatch, edit.spellings))
        return not is_its_own and given.isdisjoint(edit.spellings)

    def edited(self, text: str, model: str, edits: Sequence[FlagEdit]) -> str:
        lines = _LINE.findall(text)
        ending = "\r\n" if "\r\n" in text else "\n"
        if lines and not lines[-1].endswith(("\r", "\n")):
            lines[-1] += ending
        if (section := _section(lines, model)) is None:
            lines += [ending] if lines else []
            lines.append(f"[{model}]{ending}")
            section = slice(len(lines) - 1, len(lines))
        own = lines[section]
        for edit in edits:
            own = _with_setting(own, edit, ending)
        lines[section] = own
        return "".join(lines)

    def combined(self, router: Command, own: Sequence[str]) -> Command:
        start = next((n for n, word in enumerate(router.argv) if flags.is_flag(word)), None)
        program, given = router.argv[:start], router.argv[start or len(router.argv) :]
        outranked = [*options.BIND.spellings, *options.PORT.spellings]
        for flag, _ in flags.uses(given):
            outranked += flags.replacement(flag, "", options.SYNONYMS).spellings
        argv = (*program, *flags.without(own, outranked), *flags.without(given, _SOURCES))
        sources = (options.MODELS_DIR.variable, options.PRESETS.variable)
        env = {name: value for name, value in router.env.items() if name not in sources}
        return replace(router, argv=argv, env=env)


def _section(lines: Sequence[str], model: str) -> slice | None:
    """Of two with one name, the router reads only the last."""
    headers = [(n, found[1]) for n, line in enumerate(lines) if (found := _HEADER.match(line))]
    starts = [(0, _BEFORE_ANY_HEADER), *headers]
    ends = [*(n for n, _ in headers), len(lines)]
    spans = {name: slice(start, end) for (start, name), end in zip(starts, ends, strict=True)}
    # It reads the sections in the order of their names, so of those that it lists alike, the
    # last in that order holds. Builds that keep a name as it is written list it so.
    alike = [name for name in spans if _as_listed(name) == model]
    return spans[max(alike)] if alike else spans.get(model)


def _as_listed(name: str) -> str:
    """The router keeps only the end of a tag, in capitals: `repo:UD-Q4_K_XL` is `repo:Q4_K_XL`."""
    repository, colon, tag = name.rpartition(":")
    end = re.search(r"[-.](\w+)$", tag, re.ASCII)
    return f"{repository}:{(end[1] if end else tag).upper()}" if colon else name


def _with_setting(lines: list[str], edit: FlagEdit, ending: str) -> list[str]:
    settings = {n: found for n, line in enumerate(lines) if (found := _SETTING.fullmatch(line))}
    replaced = [n for n, found in settings.items() if found[1] in _keys(edit.spellings)]
    changed: dict[int, str] = dict.fromkeys(replaced, "")
    if edit.add:
        value = _value(edit)
        same = [n for n in replaced if settings[n][1] in _keys(edit.aliases)]
        if same:
            key, equals, _, rest = settings[same[-1]].groups()
            changed[same[-1]] = f"{key}{equals}{value}{rest}"
        else:
            names = (flag for flag in (edit.add[0], *edit.aliases) if flag.startswith("--"))
            key, last = flags.dashed(next(names, edit.add[0])).lstrip("-"), max(settings, default=0)
            changed[last] = (
                f"{changed.get(last, ''.join(lines[last : last + 1]))}{key} = {value}{ending}"
            )
    return _LINE.findall("".join(changed.get(n, line) for n, line in enumerate(lines or [""])))


def _keys(spellings: Sequence[str]) -> set[str]:
    """A setting may be named by any of its flags, or by its variable."""
    known = (one for one in vars(options).values() if isinstance(one, Option))
    variables = {one.variable for one in known if one.variable and {*one.spellings} & {*spellings}}
    bare = {flag.lstrip("-") for flag in spellings}
    return bare | variables | {f"LLAMA_ARG_{key.upper().replace('-', '_')}" for key in bare}


def _value(edit: FlagEdit) -> str:
    value = edit.add[1] if edit.add[1:] else "true"
    if re.search(r"[;#\r\n]|^\s|\s$", value):
        raise BadInput(
            f"a presets file cannot hold the value of {edit.add[0]}",
            "There, ; and # begin a comment, and a value is one line.",
        )
    return value
