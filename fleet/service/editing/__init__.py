"""Changing a service's definition as its owner would. Nothing here runs or touches a host."""

from fleet.service.editing.copies import private_copy
from fleet.service.editing.rewriting import rewrite
from fleet.service.editing.survey import names_read, programs_called, wanted_files
from fleet.service.editing.text import CannotEdit

__all__ = [
    "CannotEdit",
    "names_read",
    "private_copy",
    "programs_called",
    "rewrite",
    "wanted_files",
]
