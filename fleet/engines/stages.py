"""Pipeline parallelism: the layers and the weights that each stage holds."""

from dataclasses import replace

from fleet.models.description import Model, Tensor


def stage_layers(layers: int, stages: int) -> list[int]:
    """As vLLM divides them: what is left over goes to the stages before the last."""
    counts = [layers // stages] * stages
    for place in range(2, layers % stages + 2):
        counts[-place] += 1
    return counts


def stages_of(model: Model, stages: int) -> list[Model]:
    if stages == 1:
        return [model]
    if stages not in model.stages:
        counts = stage_layers(len(model.layers), stages)
        starts = [sum(counts[:index]) for index in range(stages + 1)]
        model.stages[stages] = [_stage(model, *starts[i : i + 2]) for i in range(stages)]
    return model.stages[stages]


def _stage(model: Model, start: int, end: int) -> Model:
    first, last = start == 0, end == len(model.layers)

    def holds(tensor: Tensor) -> bool:
        if tensor.role == "embedding":
            return first or (last and model.tied)
        if tensor.layer is None or tensor.role == "unused":
            return first if tensor.role in ("lookup", "vision") else last
        return start <= tensor.layer < end

    return replace(
        model,
        layers=model.layers[start:end],
        tensors=tuple(filter(holds, model.tensors)),
        draft_layers=model.draft_layers if last else (),
        draft=model.draft if last else None,
    )
