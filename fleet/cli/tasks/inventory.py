"""The task that checks the inventory, and prints its JSON Schema."""

from invoke.context import Context

from fleet.cli.command import command


@command({"schema": "Print the JSON Schema of an inventory, for an editor."})
def inventory(
    context: Context, schema: bool = False, inventory: str | None = None, format: str = "text"
) -> None:
    """Check the inventory and list its hosts. No host is contacted."""
    from fleet.cli.output import show, show_data
    from fleet.cli.views.inventory import inventory_text
    from fleet.inventory import load
    from fleet.inventory.json_schema import json_schema
    from fleet.inventory.overview import overview

    if schema:
        show_data(json_schema(), "yaml" if format == "yaml" else "json")
    else:
        show(overview(load(inventory)), format, inventory_text)
