"""The census, and its pre-flight alone."""

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry, required

_ARMS = {
    "arm": "'NAME KEY=VALUE ...', or an inventory arm's name. May be repeated.",
    "model": "On a router or Ollama, the model to measure. Default: the only one loaded.",
    "want": "A goal to make arms for: slots x context per slot, as 2x128k, or max-context.",
    "max_downtime": "The longest that production may be down. Default: 15m.",
    "skip_failing": "Leave out the arms that fail pre-flight, and go on with the rest.",
    "accept_drift": "Go on although production would come back with other flags than it runs.",
    "guard": "system, user or process. Default: the strongest that the host allows.",
    "probes": "Which to run, as chat,rate; or none. Default: the inventory's.",
    "load": "A load test, as 'concurrency=1,4,16 input=512 output=128 requests=32'.",
    "slo": "What an arm must meet under load, as 'ttft.p95<2s itl.p95<50ms'.",
    "no_outage": "Run the arms beside production, which never stops, where there is room.",
    "margin": "An arm with less free memory at its peak is tight. Default: the inventory's.",
}
_WINDOW = {
    "detach": "Return once the window is open. `attach` collects the results.",
    "wait_idle": "Wait up to this long, as 5m, until production has no request in flight.",
    "first_fit": "End the window once no later arm could be recommended.",
    "fill_slots": "Fill every slot at once in the fill probe, not just one.",
    "boot_timeout": "The longest that an arm may take to boot. Default: the inventory's.",
    "probe_timeout": "The longest that one request may take. Default: the inventory's.",
}


@command({**_ARMS, **_WINDOW}, repeated=["arm"], formats=(*REPORT_FORMATS, "html"))
def census(
    context: Context,
    host: str = "",
    service: str = "",
    arm: list[str] | None = None,
    want: str = "",
    max_downtime: str = "15m",
    detach: bool = False,
    wait_idle: str = "",
    skip_failing: bool = False,
    fill_slots: bool = False,
    guard: str = "",
    probes: str = "",
    margin: str = "",
    boot_timeout: str = "",
    probe_timeout: str = "",
    yes: bool = False,
    inventory: str = "",
    format: str = "text",
    load: str = "",
    slo: str = "",
    accept_drift: bool = False,
    no_outage: bool = False,
    first_fit: bool = False,
    model: str = "",
) -> int:
    """Measure many candidate shapes in one outage window, and restore production."""
    from functools import partial

    from fleet.cli.sites import visiting
    from fleet.cli.views.outcomes import show_outcome
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.preflight import preflight_page
    from fleet.jobs.census import job
    from fleet.jobs.census.group import check_host
    from fleet.jobs.census.options import read_request
    from fleet.jobs.census.report import PreflightFailed

    request = read_request(
        service=service,
        arms=arm or (),
        want=want,
        max_downtime=max_downtime,
        wait_idle=wait_idle,
        skip_failing=skip_failing,
        fill_slots=fill_slots,
        guard=guard,
        probes=probes,
        margin=margin,
        load=load,
        slo=slo,
        model=model,
        accept_drift=accept_drift,
        no_outage=no_outage,
        first_fit=first_fit,
        boot_timeout=boot_timeout,
        probe_timeout=probe_timeout,
    )
    run = job.detached_census if detach else job.census
    try:
        with visiting(required("host", host), inventory, yes=yes) as (site, progress):
            if not is_dry(context):
                return show_outcome(run(site, request, progress), format, progress)
            report = check_host(site, request, progress)
    except PreflightFailed as failed:
        report = failed.report
    show_page(report, format, partial(preflight_page, commands=is_dry(context)))
    return report.exit_code


@command(
    {
        **_ARMS,
        "host": "A host's name. May be repeated.",
        "group": "Check every host of this group.",
    },
    repeated=["host", "group", "arm"],
    formats=REPORT_FORMATS,
)
def preflight(
    context: Context,
    host: list[str] | None = None,
    group: list[str] | None = None,
    service: str = "",
    arm: list[str] | None = None,
    want: str = "",
    max_downtime: str = "15m",
    skip_failing: bool = False,
    guard: str = "",
    probes: str = "",
    margin: str = "",
    inventory: str = "",
    format: str = "text",
    load: str = "",
    slo: str = "",
    accept_drift: bool = False,
    no_outage: bool = False,
    model: str = "",
) -> int:
    """Check everything that a census checks, with nothing stopped."""
    from functools import partial

    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.preflight import fleet_page, preflight_page
    from fleet.inventory import load as load_inventory
    from fleet.jobs.census.group import check_host, check_hosts
    from fleet.jobs.census.options import read_request

    request = read_request(
        service=service,
        arms=arm or (),
        want=want,
        max_downtime=max_downtime,
        skip_failing=skip_failing,
        guard=guard,
        probes=probes,
        margin=margin,
        load=load,
        slo=slo,
        model=model,
        accept_drift=accept_drift,
        no_outage=no_outage,
    )
    hosts = host or []
    if group or len(hosts) > 1:
        loaded = load_inventory(inventory)
        with reporting() as progress:
            reports = check_hosts(loaded, loaded.select(hosts, group or ()), request, progress)
        show_page(reports, format, fleet_page)
        return reports.exit_code
    with visiting(required("host", "".join(hosts)), inventory) as (site, progress):
        report = check_host(site, request, progress)
    show_page(report, format, partial(preflight_page, commands=is_dry(context)))
    return report.exit_code
