"""From a model's name to a verified endpoint."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fleet.errors import BadInput
from fleet.host.access import Site, open_site
from fleet.inventory import Loaded, load
from fleet.jobs.options import python_api
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.procedure import serve_on
from fleet.progress import SILENT, Progress
from fleet.records.serving import Serving

MOST_HOSTS = 64


@python_api(ServeOptions, required="model", dry=True)
def serve_model(options: ServeOptions, *, progress: Progress = SILENT) -> Serving:
    """Serve a model on a host. The arguments are the options of `fleet serve`.

    A launch that fails is a result, with `failure` set. A FleetError means that none was tried.
    """
    loaded = load(options.inventory)
    names = host_names(loaded, options)
    # Checked before any host is opened, since the lab takes time to start.
    options.on_hosts(names)
    with open_hosts(loaded, names, progress) as sites:
        options = options.on_hosts([site.name for site in sites])
        return serve_on(sites, [options] * len(sites), progress)


def host_names(loaded: Loaded, options: ServeOptions) -> list[str]:
    """In the order of their ranks."""
    in_groups = loaded.select((), options.group) if options.group else ()
    names = list(dict.fromkeys([*options.host, *in_groups]))
    if not names or not all(names):
        raise BadInput("--host or --group is required.")
    if len(names) > MOST_HOSTS:
        raise BadInput(f"The limit is {MOST_HOSTS} hosts for one model, and this is {len(names)}.")
    return names


@contextmanager
def open_hosts(loaded: Loaded, names: Sequence[str], progress: Progress) -> Iterator[list[Site]]:
    with ExitStack() as opened:
        each = (open_site(loaded, name, progress, any_destination=True) for name in names)
        sites = {site.name: site for site in map(opened.enter_context, each)}
        yield list(sites.values())
