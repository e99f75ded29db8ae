"""Synthetic census records, for the code that only reads them."""

from fleet.inventory.workload import parse_slo
from fleet.measure.recommend import recommend
from fleet.records.census import Arm, Census


def spread(low, high=None):
    high = high or low
    return {"median": (low + high) / 2, "low": low, "high": high}


def rate(decode, prefill=(2400, 2460)):
    rates = {"decode_tps": spread(*decode), "prefill_tps": spread(*prefill)}
    return {"status": "pass", "depth_tokens": 350, **rates}


def drift(nats):
    figures = {"kl_divergence": nats, "kl_divergence_deep": nats * 1.5, "top1_agreement": 1 - nats}
    return {"status": "pass", "depth_tokens": 15900, **figures}


def load(*levels):
    """Each level is its streams, its p95 time to first token, and its requests a second."""

    def around(p95):
        return {"p50": p95 * 0.6, "p95": p95, "p99": p95 * 1.2, "too_few": ["p99"]}

    return {
        "status": "pass",
        "levels": [
            {
                "concurrency": streams,
                "requests": 32,
                "input_tokens": 512,
                "output_tokens": 128,
                "ttft_ms": around(ttft),
                "itl_ms": around(25 + streams),
                "stall_ms": around(40 * streams),
                "latency_ms": around(ttft + 127 * (25 + streams)),
                "output_tps": 128 * rps,
                "requests_per_s": rps,
                "goodput_rps": rps if ttft < 2000 else rps / 2,
                "meets_slo": ttft < 2000,
            }
            for streams, ttft, rps in levels
        ],
    }


def failure(code, detail="it went wrong", **more):
    return {"status": "fail", "code": code, "detail": detail, **more}


def arm(name, kv="f16", slots=2, context=131072, verdict="fits", pool=False, probes=None, **more):
    shape = {"slots": slots, "context_per_slot": context, "shared_pool": pool}
    asked = {"requested": {**shape, "kv_type": kv}, "served": shape, "probes": probes or {}}
    return Arm.model_validate({"name": name, "verdict": verdict, **asked, **more})


def on_a_gpu(kv_mib):
    used = 16030 + kv_mib + 820 + 410
    sizes = {"used_mib": used, "free_mib": 24135 - used, "peak_mib": used + 96}
    sizes["free_at_peak_mib"] = 24135 - used - 96
    return {
        "ledger": {"model_mib": 16030.2, "kv_mib": kv_mib, "compute_mib": 820.5},
        "memory": {
            "kind": "gpu",
            **sizes,
            "devices": [{"device": "GPU 0", "idle_mib": 10, **sizes}],
        },
        "predicted": {
            "model_mib": 16030.2,
            "kv_mib": kv_mib,
            "compute_mib": 900,
            "total_mib": used + 150,
        },
    }


def census(**changes):
    """A window on one card, with every verdict."""
    well = {
        "chat": {"status": "pass"},
        "tools": {"status": "pass"},
        "vision": {"status": "skipped", "detail": "no projector"},
    }
    fill = {"status": "pass", "depth_tokens": 124410, "decode_tps": spread(21.4)}
    unrecalled = failure("forgot", "the planted number 7391 was not recalled: ' 7319.'")
    fields = {
        "run_id": "20261225-080000-000abcd",
        "host": "gpu1",
        "service": "chat",
        "engine": "llamacpp",
        "started_at": "2026-12-25T08:00:00Z",
        "guard": "system",
        "hardware": {"gpus": ["NVIDIA GeForce RTX 3090"], "driver": "595.71", "cpus": 16},
        "margin_mib": 512,
        "max_downtime_s": 900,
        "expected_downtime_s": 480,
        "downtime_s": 512,
        "stop_s": 3,
        "restore": {"state": "restored", "proof": "chat.gguf generated a token", "seconds": 21},
        "baseline": arm(
            "production",
            context=32768,
            verdict=None,
            probes={**well, "rate": rate((37.9, 39.0))},
            rate_flags=["live traffic"],
            **{**on_a_gpu(2560), "predicted": None},
        ),
        "arms": [
            arm(
                "q8-2x128k",
                "q8_0",
                probes={**well, "rate": rate((38.2, 38.6)), "drift": drift(0.0031), "fill": fill},
                **{"started_s": 3, "boot_s": 19, "ended_s": 190, **on_a_gpu(5440)},
            ),
            arm(
                "q4-2x280k",
                "q4_0",
                context=286720,
                verdict="tight",
                reason="479 MiB free at its peak, under the margin of 512",
                probes={
                    **well,
                    "rate": rate((36.1, 36.9)),
                    "drift": drift(0.0612),
                    "fill": {**fill, **unrecalled, "depth_tokens": 272300},
                },
                **{"started_s": 191, "boot_s": 20, "ended_s": 430, **on_a_gpu(6300)},
            ),
            arm(
                "f16-2x128k",
                verdict="no_fit",
                served={},
                reason="allocating 10240.00 MiB on device 0: cudaMalloc failed: out of memory",
                started_s=431,
                ended_s=447,
            ),
            arm(
                "capped",
                "q4_0",
                verdict="reshaped",
                served={"slots": 2, "context_per_slot": 40960},
                reason="it serves 40k a slot, not 128k",
                **{"started_s": 448, "boot_s": 19, "ended_s": 485, **on_a_gpu(2880)},
            ),
            arm("next-build", verdict="failed", served={}, reason="Illegal instruction"),
            arm("last", verdict="skipped", served={}, reason="the window ended first"),
        ],
        "dropped": [{"name": "f16-1x512k", "reason": "needs 37.1 GiB of 23.6"}],
        "goal": {"slots": 2, "context_per_slot": 131072},
        "recommendation": {"arm": "q8-2x128k", "reason": "It is the only arm that qualifies."},
    }
    return Census.model_validate({**fields, **changes})


def load_census():
    """A window with an SLO, judged by the real recommendation."""

    def server(name, levels, build="9222", metrics=None, **more):
        model = {
            "path": "/models/Qwen3-32B-Q4_K_M.gguf",
            "size_bytes": 1,
            "modified": 0,
            "digest": "0",
        }
        probes = {"load": load(*levels), "rate": rate((38.2, 38.6))}
        if metrics:
            probes["command"] = {"status": "pass", "metrics": metrics}
        return arm(name, probes=probes, identity={"model": model, "version": build}, **more)

    same, slo = {"context": 32768, **on_a_gpu(2560)}, parse_slo("ttft.p95<2s itl.p95<50ms")
    baseline = server(
        "production", [(1, 300, 0.28), (4, 1900, 0.5), (8, 9000, 0.52)], verdict=None, **same
    )
    arms = [
        server(
            "eight",
            [(1, 310, 0.27), (4, 700, 0.95), (8, 1100, 1.6)],
            metrics={"accuracy": 0.815},
            overrides={"PARALLEL": "8", "KV_CACHE_TYPE": "q8_0"},
            **{"kv": "q8_0", "slots": 8, "context": 16384, **on_a_gpu(5440)},
        ),
        server(
            "old",
            [(1, 420, 0.24), (4, 1500, 0.8), (8, 5200, 0.9)],
            build="7700",
            overrides={"LLAMA_BIN": "/opt/old/llama-server", "--mlock": ""},
            rate_flags=["CPU contention: others kept 9.0 of 16 CPUs busy"],
            **same,
        ),
    ]
    best = recommend(arms, None, baseline, slo, 512)
    return census(baseline=baseline, arms=arms, dropped=[], goal=None, slo=slo, recommendation=best)
