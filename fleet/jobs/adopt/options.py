"""The options of adopt."""

from fleet.jobs import options as shared
from fleet.jobs.options import JobOptions, text


class AdoptOptions(JobOptions):
    host = shared.ANY_HOST
    name = text("What to call a new host in the inventory. Default: its destination.")
    inventory = shared.INVENTORY
