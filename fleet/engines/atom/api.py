"""ATOM's HTTP interface. It tells neither its context nor its token probabilities."""

from dataclasses import replace

from fleet.engines.api import Api, Completion, Served
from fleet.engines.replies import payload, positive_at, requests_running, text_at
from fleet.host.exchange import Liveness, Replies, Reply, Request


class AtomApi(Api):
    times_itself = True
    takes_images = False  # A text-only model may ignore one, which would look like a wrong answer.

    def liveness(self) -> Liveness:
        """Its metrics are up to 10 s old, so a drain must count connections instead."""
        return replace(super().liveness(), busy_path=None)

    def describe(self) -> tuple[Request, ...]:
        return (
            Request("models", "/v1/models"),
            Request("info", "/server_info"),
            Request("metrics", "/metrics"),
        )

    def served(self, replies: Replies) -> Served:
        return Served(
            model=text_at(payload(replies.get("models")), "data", 0, "id"),
            model_path=text_at(payload(replies.get("info")), "model_id"),
            # A count of none may be from before the requests that run now.
            busy_slots=requests_running(replies.get("metrics")) or None,
        )

    def read_completion(self, reply: Reply | None) -> Completion | None:
        found, body = super().read_completion(reply), payload(reply)
        if found is None:
            return None
        first, each = positive_at(body, "usage", "ttft_s"), positive_at(body, "usage", "tpot_s")
        return replace(
            found,
            prefill_tps=found.prompt_tokens / first if first and found.prompt_tokens else None,
            decode_tps=1 / each if each else None,
        )


API = AtomApi()
