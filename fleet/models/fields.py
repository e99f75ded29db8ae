"""Checked access to the numbers in a header or a config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fleet.errors import BadInput
from fleet.models.diagnosis import over_limit

MOST_TOKENS = 2**31
_MOST = 2**24


@dataclass(frozen=True)
class Fields:
    """Methods take several names for one thing. A null is a missing value."""

    values: Mapping[str, Any]
    path: str
    prefix: str = ""
    asked: set[str] = field(default_factory=set, compare=False, repr=False)
    """Every name that has been looked for."""

    def get(self, *names: str) -> Any:
        return self._find(names)[1]

    def count(self, *names: str, default: int = 0, most: int = _MOST) -> int:
        name, value = self._find(names)
        return default if value is None else self._checked(name, value, most)

    def required(self, *names: str, most: int = _MOST) -> int:
        if count := self.count(*names, most=most):
            return count
        raise BadInput(
            f"{self.path} does not describe a language model: it gives no {self.prefix}{names[0]}."
        )

    def per_layer(self, layers: int, *names: str, default: int = 0) -> list[int]:
        """One number for all layers, or a list with one for each."""
        name, value = self._find(names)
        if not isinstance(value, list):
            return [self.count(*names, default=default)] * layers
        return [self._checked(name, item, _MOST) for item in self.listed(layers, name)]

    def listed(self, layers: int, name: str) -> list[Any]:
        """An entry for each layer; empty where the key holds no list."""
        value = self.get(name)
        if not isinstance(value, list):
            return []
        if len(value) < layers:
            raise BadInput(
                f"{self.path}: {self.prefix}{name} has {len(value)} entries for {layers} layers."
            )
        return value[:layers]

    def text(self, *names: str) -> str:
        value = self.get(*names)
        return value[:200] if isinstance(value, str) else ""

    def section(self, *names: str) -> "Fields":
        value = self.get(*names)
        return Fields(value if isinstance(value, dict) else {}, self.path)

    def _find(self, names: tuple[str, ...]) -> tuple[str, Any]:
        self.asked.update(names)
        for name in names:
            if (value := self.values.get(self.prefix + name)) is not None:
                return name, value
        return names[0], None

    def _checked(self, name: str, value: Any, most: int) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or value < 0:
            raise BadInput(f"{self.path}: {self.prefix}{name} is {value!r:.60}, which is no count.")
        if value > most:
            raise over_limit(self.path, value, f"as {self.prefix}{name}", most)
        return int(value)
