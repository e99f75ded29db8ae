"""The shape of a server: asked for, planned or served."""

from fleet.values import Value


class Shape(Value):
    """Slots and context, asked for or served. In a shared pool the slots divide one context."""

    slots: int | None = None
    context_per_slot: int | None = None
    shared_pool: bool | None = None
