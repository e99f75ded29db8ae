from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils import FlexibleArgumentParser

if __name__ == "__main__":
    parser = FlexibleArgumentParser(prog="vllm")
    ServeSubcommand().subparser_init(parser.add_subparsers(required=True))
    ServeSubcommand().cmd(parser.parse_args())
