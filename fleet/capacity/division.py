"""How many of the devices to use."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.capacity.fit import Fit
from fleet.engines.memory import Device


def on_first(fit: Fit, devices: Sequence[Device], count: int) -> Fit:
    return replace(fit.having(tensor_parallel=count), devices=tuple(devices[:count]))


def divided(fit: Fit, devices: Sequence[Device], count: int | None = None) -> Fit:
    """Among `count`; else the fewest that fit with the margin, or without it; else the most."""
    if count:
        return on_first(fit, devices, count)
    legal = [
        on_first(fit, devices, n)
        for n in fit.memory.counts(len(devices))
        if fit.memory.split_problem(fit.model, n) is None
    ]
    starting = [one for one in legal if _starts(one)] or legal
    roomy = next((one for one in starting if one.fits_with_margin), None)
    return roomy or next((one for one in starting if one.fits), starting[-1])


def _starts(fit: Fit) -> bool:
    return not any(fit.memory.start_problem(device, fit.request) for device in fit.devices)
