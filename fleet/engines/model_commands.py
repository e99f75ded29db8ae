"""A proxy that starts a server for each model, from a command in its own file."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet.engines.api import ListedModel
from fleet.engines.commandline import CommandLine
from fleet.engines.flags import FlagEdit
from fleet.host.command import Command


@dataclass(frozen=True)
class ModelsFile:
    text: str
    env: Mapping[str, str] = field(default_factory=dict)
    """The proxy's own variables, to which the file may refer."""


class CommandPerModel(CommandLine):
    """Each method raises BadInput for a file that the proxy would reject, or cannot be changed."""

    @abstractmethod
    def configured(self, file: ModelsFile) -> tuple[ListedModel, ...]:
        """Every model with its command, in an order in which they can be loaded side by side."""

    @abstractmethod
    def understands(self, model: ListedModel) -> bool:
        """Whether the model's command is one that this can read, check and change."""

    @abstractmethod
    def is_the_proxys(self, edit: FlagEdit) -> bool: ...

    @abstractmethod
    def with_command(
        self, file: ModelsFile, model: str, edits: Sequence[FlagEdit], program: str | None
    ) -> str: ...

    @abstractmethod
    def with_variables(self, file: ModelsFile, model: str, variables: Mapping[str, str]) -> str: ...

    @abstractmethod
    def for_an_arm(self, file: ModelsFile, model: str, variables: Mapping[str, str]) -> str:
        """A private copy, which shares no state with production and loads only what is asked."""

    @abstractmethod
    def as_served(self, proxy: Command, model: ListedModel) -> Command:
        """The model's command, with the address at which the proxy serves it."""
