"""The flag gates of vLLM, ATOM and apr. Their parsers are stood in for by argparse."""

import sys

import pytest

from fleet.engines import engine_named
from fleet.host.command import Command, Outcome
from tests.support.engines import gate_of

VLLM, ATOM, APR = (engine_named(name).commandline for name in ("vllm", "atom", "apr"))

ATOM_SERVER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--model")
parser.add_argument("--tensor-parallel-size", "-tp", type=int)
parser.add_argument("--kv_cache_dtype", choices=["bf16", "fp8"])
parser.parse_args()
raise SystemExit("the server started")
"""
VLLM_SERVE = """
class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("model_tag", nargs="?")
        parser.add_argument("--kv-cache-dtype", choices=["auto", "fp8"])
        parser.add_argument("--chat-template")

    def validate(self, args):
        if args.chat_template:
            raise ValueError("The supplied chat template does not exist")
"""
VLLM_PACKAGE = {
    "vllm/__init__.py": "__version__ = '0.35.0'",
    "vllm/utils.py": "from argparse import ArgumentParser as FlexibleArgumentParser",
    "vllm/entrypoints/cli/serve.py": VLLM_SERVE,
    "vllm/entrypoints/cli/main.py": "print('--help')",
}


def python_command(folder, files, line):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Command((sys.executable, "-m", *line.split()), {"PYTHONPATH": str(folder)})


def assert_problem(said, problem):
    assert [problem in found for found in said.problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ("--model m -tp 8 --kv_cache_dtype fp8", ""),
        ("--kv_cache_dtype auto", "invalid choice"),
        ("--kv-cache-dtype fp8", "the nearest is --kv_cache_dtype"),
        ("--quantization fp8", "--quantization is not in"),
    ],
)
def test_atom_checks_values_on_its_way_to_the_help(tmp_path, args, problem):
    files = {"atom/entrypoints/openai_server.py": ATOM_SERVER}
    said = gate_of(ATOM, python_command(tmp_path, files, f"atom.entrypoints.openai_server {args}"))
    assert said.method == "help"
    assert_problem(said, problem)


def test_a_python_without_atom_is_refused(tmp_path):
    said = gate_of(ATOM, python_command(tmp_path, {}, "atom.entrypoints.openai_server"))
    assert said.method == "none" and "No module named 'atom'" in said.problems[0]


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ("m --kv-cache-dtype fp8", ""),
        ("--model m", ""),
        ("m --kv-cache-dtype bf16", "invalid choice"),
        ("m --bogus", "unrecognized arguments: --bogus"),
        ("m --chat-template /absent", "ValueError: The supplied chat template"),
    ],
)
def test_vllm_parses_the_exact_argv(tmp_path, args, problem):
    line = f"vllm.entrypoints.cli.main serve {args}"
    said = gate_of(VLLM, python_command(tmp_path, VLLM_PACKAGE, line))
    assert (said.method, said.version) == ("parsed", "0.35.0")
    assert_problem(said, problem)


@pytest.mark.parametrize("full", ["help", "old-help"])
def test_vllm_falls_back_on_whichever_help_lists_its_flags(full):
    outcomes = dict.fromkeys(("help", "old-help"), Outcome(0, "--help ModelConfig"))
    outcomes[full] = Outcome(0, "--help --tensor-parallel-size N --compilation-config, -O C")
    line = "vllm serve m --tensor_parallel_size 2 -O3 --compilation-config.mode 0 --bogus"
    said = VLLM.gate(Command(tuple(line.split())), {**outcomes, "parse": Outcome(127, "")})
    assert (said.method, said.problems) == ("help", ("--bogus is not in this build's help",))


def test_apr_is_judged_by_its_own_parser_and_names_its_version():
    command = Command(("apr", "serve", "run", "m.apr", "--no-fp8-cache"))
    version = {"version": Outcome(0, "apr 0.31.2 (abc)\n")}
    listed = Outcome(0, "Options:\n  --no-fp8-cache\n  -h, --help")
    refusal = Outcome(2, "error: unexpected argument '--no-fp8-cache' found\n\nUsage: apr")
    said = APR.gate(command, {**version, "help": listed})
    assert (said.problems, said.version) == ((), "0.31.2 (abc)")
    assert_problem(APR.gate(command, {**version, "help": refusal}), "unexpected argument")
