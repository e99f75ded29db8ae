"""A launch with --bake: of real llama-server, and of a stand-in for vLLM."""

import pytest

from fleet.inventory.editor import put_service
from fleet.lab.assets import llama_build, model_gguf
from tests.serve.support import amend_model
from tests.support.baking import await_end, newest_bake, one_user
from tests.support.cli import inv, inv_json
from tests.support.lab import post

PLACE = ("--host", "box")


def test_a_replacement_is_undone_with_its_key_and_a_first_launch_is_stopped(bench):
    bench.declare(llamacpp={"binary": str(llama_build(9222) / "bin/llama-server")})
    keys = [bench.lab.home / name for name in ("old.key", "new.key")]
    for key in keys:
        key.write_text(f"sk-{key.stem}-secret\n")

    def serve(context, key):
        options = {"engine_args": ["--threads 1"], "slots": 1, "api_key_file": str(key)}
        return bench.serve(model_gguf(), context_length=context, bake="9m", **options)

    def crash():
        lines = "'Error: the diary of a user' 'CUDA error: lost with sk-new-secret'"
        bench.lab.run(f"printf '%s\\n' {lines} >>/proc/{bench.show('MainPID')}/fd/2")
        bench.lab.run("systemctl --user kill --signal KILL fleet-serve-m")
        return await_end(bench.lab.host_dir)

    def files():
        found = (*bench.services.glob("m/*.*"), *bench.units.glob("fleet-*"))
        return {path: (path.read_bytes(), path.stat().st_mode) for path in found}

    assert serve(512, keys[0]).bake.state == "baking"
    assert "reverted" in crash()
    assert (bench.show("ActiveState"), bench.show("UnitFileState")) == ("inactive", "disabled")
    inv("start", *PLACE)

    before, entry = files(), bench.entry()
    assert serve(1024, keys[1]).outcome == "replaced" and files() != before
    assert "reverted" in crash()
    shown = inv("attach", *PLACE, code=4).stdout
    assert "CUDA error: lost with <secret>" in shown and "diary" not in shown
    [bake] = inv_json("status", *PLACE)["bakes"]
    assert bake["log"][-1] == "CUDA error: lost with <secret>" and len(bake["log"]) <= 10
    assert (newest_bake(bench.lab.host_dir) / "log").stat().st_mode & 0o077 == 0
    assert (files(), bench.entry()) == (before, entry)
    assert "LLAMA_API_KEY=sk-old-secret" in bench.process("environ")

    serve(1024, keys[1])
    undone = inv_json("rollback", *PLACE)
    assert (undone["state"], undone["restore"]["state"]) == ("applied", "restored")
    assert (files(), bench.entry()) == (before, entry) and post(bench.port, "/health")
    assert inv_json("history", *PLACE)["events"][0]["action"] == "rollback"


@pytest.mark.optin
def test_a_vllm_that_is_never_idle_is_judged_by_its_metrics(bench):
    bench.equip("H100", 1, engines=("vllm",))
    bench.serve(bench.checkpoint(), env=["STANDIN_PACE_MS=40"])
    with one_user(bench.port, pause_s=0), one_user(bench.port, tokens=(41, 50), pause_s=0):
        slower = {"env": ["STANDIN_PACE_MS=60"], "bake": "3m"}
        entry = bench.entry().model_copy(update={"drain_timeout_s": 1})
        put_service(bench.inventory, "box", "m", entry)
        assert amend_model(host="box", name="m", **slower).bake.state == "baking"
        assert (
            "ms for each token that it generated" in await_end(bench.lab.host_dir, 150)["harm"][1]
        )
    inv("attach", *PLACE, code=4)
    assert "STANDIN_PACE_MS=40" in bench.process("environ")
