"""A drain that nothing would undo."""

import pytest
from pydantic import ValidationError

from fleet.inventory.schema import Service


@pytest.mark.parametrize("key", ["drain", "undrain"])
def test_half_a_drain_is_refused(key):
    with pytest.raises(ValidationError, match="both `drain` and `undrain`"):
        Service.model_validate({"unit": "chat", "port": 8080, key: "true"})
