"""`traffic`: what users have asked of a service."""

from functools import partial

from fleet.cli.command import CENSUS_FORMATS, Topic, command
from fleet.cli.terminal import Terminal
from fleet.jobs.traffic.options import TrafficOptions


@command(CENSUS_FORMATS, topic=Topic.MEASURE)
def traffic(options: TrafficOptions, terminal: Terminal) -> None:
    """Say what users have asked of a service, and how it answered."""
    from fleet.cli.views.traffic import traffic_page
    from fleet.jobs.traffic.job import read_traffic

    whole = terminal.verbose or terminal.format != "text"
    found = read_traffic.with_options(options, progress=terminal.progress)
    terminal.show(found, partial(traffic_page, whole=whole))
