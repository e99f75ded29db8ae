"""One model over several hosts that are alike."""

from collections.abc import Sequence

from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput


def over_nodes(shape: PlannedShape, own: Sequence[Device], *, stages: int | None) -> PlannedShape:
    """Tensor parallelism within a host and a stage on each, unless told otherwise.

    `own` are one host's devices.
    """
    nodes, ranks = shape.nodes, shape.tensor_parallel
    if nodes == 1:
        return shape
    if stages is None:
        stages = nodes if (ranks or 1) <= len(own) else max(nodes * len(own) // (ranks or 1), 1)
    elif ranks is None and stages % nodes:
        ranks = max(nodes * len(own) // stages, 1)
    if ranks and ranks * stages % nodes:
        raise BadInput(
            f"{ranks} × {stages} ranks do not divide among {nodes} hosts.",
            "Make --tensor-parallel × --pipeline-parallel a multiple of the hosts.",
        )
    return shape.having(tensor_parallel=ranks, pipeline_parallel=stages)
