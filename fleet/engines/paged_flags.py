"""The flags that vLLM and ATOM spell alike."""

from fleet.engines.commandline import Option, Role

MODEL = Option(("--model",))
SERVED_NAME = Option(("--served-model-name",))
BIND = Option(("--host",))
CONTEXT = Option(("--max-model-len",))
SLOTS = Option(("--max-num-seqs",))
ROLES: dict[Role, Option] = {"model": MODEL, "bind": BIND, "context": CONTEXT, "slots": SLOTS}
