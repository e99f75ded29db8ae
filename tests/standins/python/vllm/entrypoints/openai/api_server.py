"""The older way in, which takes the model as a flag."""

import runpy
import sys

place = sys.argv.index("--model") if "--model" in sys.argv else len(sys.argv)
sys.argv[1:] = [
    "serve",
    *sys.argv[place + 1 : place + 2],
    *sys.argv[1:place],
    *sys.argv[place + 2 :],
]
runpy.run_module("vllm.entrypoints.cli.main", run_name="__main__")
