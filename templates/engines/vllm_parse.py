"""Has vLLM's own parser read the arguments of `vllm serve`, and starts nothing.

Usage: PROGRAM COMMANDS, the second a JSON list of lists of arguments. Importing vLLM takes many
seconds, so one run answers for all of them.
"""

import json
import shutil
import sys
import traceback
from pathlib import Path

# This interpreter's vLLM says nothing about a program that cannot itself be run.
with Path(shutil.which(sys.argv[1]) or sys.exit(127)).open("rb") as program:
    shebang = program.readline(256).split()
if shebang and shebang[0].startswith(b"#!/") and not shutil.which(shebang[0][2:].decode()):
    sys.exit(127)


def main() -> None:
    import vllm
    import vllm.entrypoints.cli.main
    from vllm.entrypoints.cli.serve import ServeSubcommand

    try:
        from vllm.utils.argparse_utils import FlexibleArgumentParser
    except ImportError:
        from vllm.utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser(prog="vllm")
    serve = ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    sys.stderr = sys.stdout
    sys.stdout.write(f"fleet: parser of {vllm.__version__}\n")
    for arguments in json.loads(sys.argv[2]):
        sys.stdout.write("fleet: command\n")
        status = 0
        try:
            serve.validate(parser.parse_args(["serve", *arguments]))
        except SystemExit:
            status = 2
        except Exception:
            traceback.print_exc()
            status = 1
        sys.stdout.write(f"fleet: status {status}\n")
        sys.stdout.flush()


main()
