"""Has vLLM's own parser read the arguments of `vllm serve`, and starts nothing."""

import sys

import vllm
from vllm.entrypoints.cli.serve import ServeSubcommand

try:
    from vllm.utils.argparse_utils import FlexibleArgumentParser
except ImportError:
    from vllm.utils import FlexibleArgumentParser

parser = FlexibleArgumentParser(prog="vllm")
serve = ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
sys.stdout.write(f"fleet: parser of {vllm.__version__}\n")
sys.stdout.flush()
serve.validate(parser.parse_args(["serve", *sys.argv[1:]]))
sys.stdout.write("fleet: accepted\n")
