"""What a promotion changes in a container."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.errors import Refused
from fleet.service.launch import Launch


@dataclass(frozen=True)
class ContainerChange:
    old: tuple[str, ...]
    new: tuple[str, ...]
    """Both are the server's whole command, in the container."""
    variables: Mapping[str, str]
    image: str | None
    entrypoint: int = 1
    """How many of the old words are the entry point. The others are its `command`."""

    def arguments(self, written: int) -> tuple[str, ...]:
        """The words to write in place of the last `written` of the old command."""
        head = self.old[: max(0, len(self.old) - written)]
        if self.new[: len(head)] != head:
            raise Refused(
                f"This arm changes {' '.join(head)}, which comes from the image.",
                "Nothing was changed. Set the entry point in the file yourself.",
            )
        return self.new[len(head) :]


def difference(old: Launch, new: Launch) -> ContainerChange:
    assert old.container and new.container
    return ContainerChange(
        old.command.argv,
        new.command.argv,
        {name: v for name, v in new.command.env.items() if old.command.env.get(name) != v},
        new.container.image if new.container.image != old.container.image else None,
        max(1, old.implied),
    )
