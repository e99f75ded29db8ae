"""A window's manifest holds each server's settings, in the keys of version 1."""

import json
import tarfile
from pathlib import Path

from pydantic import TypeAdapter

from fleet.records.probes import ProbeSetup
from tests.support.released import lost

SAMPLE = Path(__file__).parents[1] / "samples" / "host-v1.tar.gz"
SETUP = TypeAdapter(ProbeSetup)


def test_version_1_settings_open_whole_with_their_cache_type_in_the_shape():
    with tarfile.open(SAMPLE) as host:
        found = [json.load(host.extractfile(m)) for m in host if m.name.endswith("manifest.json")]
    stored = [subject["setup"] for manifest in found for subject in manifest.get("subjects", ())]
    assert stored
    for then in stored:
        setup = SETUP.validate_json(json.dumps(then))
        assert setup.settings.shape.kv_type == then["settings"]["kv_type"] is not None
        assert lost(then, SETUP.dump_python(setup, mode="json")) == []
        assert SETUP.validate_json(SETUP.dump_json(setup)) == setup
