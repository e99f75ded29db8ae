"""What Docker or Podman says of a container or an image; see templates/service/containers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.host.scripts import Section


@dataclass(frozen=True)
class Facts:
    """NAME=VALUE records, of which a name may have many. Secrets are placeholders."""

    records: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.records)

    def __getitem__(self, name: str) -> str:
        return self.all(name)[-1] if name in self.records else ""

    def all(self, name: str) -> tuple[str, ...]:
        return self.records.get(name, ())

    def under(self, prefix: str) -> "Facts":
        """`own` is the image that a container runs, and `tagged` the one that has its name now."""
        head = f"{prefix}."
        return Facts({n[len(head) :]: v for n, v in self.records.items() if n.startswith(head)})

    @property
    def name(self) -> str:
        return self["name"].lstrip("/")

    @property
    def is_podman(self) -> bool:
        return self["client"].endswith("podman")

    def has_own_address(self, port: int) -> bool:
        """Whether only its own address leads to this port: no fixed port of the host does."""
        shared = re.fullmatch(r"|host|none|container:.*|pasta.*|slirp4netns.*", self["network"])
        published = re.compile(rf".*:({port}:[^:]*|\d+:{port}/tcp)")
        return not (shared or any(map(published.fullmatch, self.all("publish"))))

    @property
    def tag_moved(self) -> bool:
        return self["tagged.id"] != self["own.id"]


def read_facts(section: Section) -> Facts:
    records: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for word in section.words if section.ok else ():
        name, _, value = word.partition("=")
        records[name] += (value,)
    return Facts(dict(records))
