"""A repository on the Hugging Face hub, as a folder. Nothing is saved to disk."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx2
from huggingface_hub import constants, errors, get_session, hf_hub_url, hf_raise_for_status
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    parse_ratelimit_headers,
)
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt

from fleet.errors import BadInput, FleetError, Refused, Unreachable
from fleet.models.folder import ByteRange, Folder, ModelLocation
from fleet.quantities import format_duration

_TIMEOUT_S = 20
_MOST_PAGES = 20
LONGEST_WAIT_S = 600
"""The hub counts requests over five minutes. A longer wait than this is not sat out."""
_USUAL_WAIT_S = 5
_REFERENCE = re.compile(
    r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?"
    r"(?::(?P<quant>[\w.-]+)|(?:/(?:blob|resolve|tree)/(?P<linked>[\w.-]+))?(?:/(?P<file>[^?]*))?)"
    r"(?:\?.*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    repository: str
    revision: str | None = None
    file: str | None = None
    quant: str | None = None


def parse_reference(text: str) -> Reference:
    found = _REFERENCE.fullmatch(text)
    if not found or ".." in text:
        raise BadInput(
            f"{text!r} is not a repository on the hub.",
            "Write hf://org/repo, hf://org/repo:Q4_K_M or hf://org/repo/file.gguf.",
        )
    revision = found["revision"] or found["linked"]
    return Reference(found["repository"], revision, found["file"] or None, found["quant"])


class HubBusy(UserWarning):
    """The hub has asked for a pause, which is being kept."""


def _asked_wait_s(error: BaseException | None) -> int | None:
    """None for any error but the hub's 429."""
    if not isinstance(error, errors.HfHubHTTPError) or error.response.status_code != 429:
        return None
    headers = error.response.headers
    if re.fullmatch("[0-9]{1,9}", after := headers.get("Retry-After", "")):
        return int(after)
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else _USUAL_WAIT_S


def _is_worth_a_wait(error: BaseException) -> bool:
    return (seconds := _asked_wait_s(error)) is not None and seconds <= LONGEST_WAIT_S


def _wait_s(attempt: RetryCallState) -> float:
    return 1 + (_asked_wait_s(attempt.outcome.exception() if attempt.outcome else None) or 0)


def _say_so(attempt: RetryCallState) -> None:
    wait = format_duration(_wait_s(attempt))
    warnings.warn(f"The hub is limiting requests. Waiting {wait}.", HubBusy, stacklevel=1)


_patiently = retry(
    retry=retry_if_exception(_is_worth_a_wait),
    wait=_wait_s,
    before_sleep=_say_so,
    stop=stop_after_attempt(4),
    reraise=True,
)


class HubFolder(Folder):
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        with explained(reference):
            sizes = {item["path"]: int(item["size"]) for item in listing(reference)}
        super().__init__(f"hf://{reference.repository}", sizes)

    def read(self, spans: Sequence[ByteRange]) -> list[bytes]:
        with explained(self._reference):
            return [self._read(span) for span in spans]

    @_patiently
    def _read(self, span: ByteRange) -> bytes:
        length = min(span.length, self.sizes[span.name] - span.offset)
        if length <= 0:
            return b""
        url = hf_hub_url(self._reference.repository, span.name, revision=self._reference.revision)
        wanted = {"Range": f"bytes={span.offset}-{span.offset + length - 1}"}
        headers = {**build_hf_headers(), **wanted, "Accept-Encoding": "identity"}
        with get_session().stream("GET", url, headers=headers, timeout=_TIMEOUT_S) as response:
            hf_raise_for_status(response)
            # A mirror that ignores Range sends the whole file: take what is needed and hang up.
            start = 0 if response.status_code == 206 else span.offset
            data, seen = bytearray(), 0
            for chunk in response.iter_bytes():
                data += chunk[max(start - seen, 0) :]
                seen += len(chunk)
                if len(data) >= length:
                    break
        return bytes(data[:length])


def find_on_hub(reference: Reference) -> ModelLocation:
    folder = HubFolder(reference)
    if reference.file and reference.file not in folder.sizes:
        raise BadInput(
            f"{folder.root} has no file {reference.file}.",
            "Leave the file name out to see the repository's models.",
        )
    return ModelLocation(folder, reference.file)


def listing(reference: Reference) -> Iterator[dict[str, Any]]:
    """Each file. HfApi.list_repo_tree takes no timeout, so a silent network would hang it."""
    tree = f"{reference.repository}/tree/{reference.revision or 'main'}"
    url = f"{constants.ENDPOINT}/api/models/{tree}?recursive=true"
    for _ in range(_MOST_PAGES):
        page = _get(url)
        yield from (item for item in page.json() if item["type"] == "file")
        if not (url := page.links.get("next", {}).get("url", "")):
            return


def commit_of(reference: Reference) -> str:
    revision = f"/revision/{reference.revision}" if reference.revision else ""
    info = _get(f"{constants.ENDPOINT}/api/models/{reference.repository}{revision}").json()
    return str(info["sha"])


@_patiently
def _get(url: str) -> httpx2.Response:
    response = get_session().get(url, headers=build_hf_headers(), timeout=_TIMEOUT_S)
    hf_raise_for_status(response)
    return response


@contextmanager
def explained(reference: Reference) -> Iterator[None]:
    name = reference.repository
    local = "A local config.json or model file can be planned without the hub."
    try:
        yield
    except errors.HfHubHTTPError as error:
        raise _refusal(error, reference) from None
    except errors.OfflineModeIsEnabled:
        raise Unreachable(
            f"Cannot read {name}: HF_HUB_OFFLINE keeps the hub offline.", local
        ) from None
    except httpx2.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise Unreachable(
            f"Cannot read {name}: the hub is unreachable, or this machine is offline ({cause}).",
            local,
        ) from None
    except errors.HFValidationError as error:
        raise BadInput(f"{name} is not a repository's name: {error}") from None
    except (ValueError, KeyError, TypeError):
        raise Unreachable(
            f"Cannot read {name}: what answered at {constants.ENDPOINT} is not the hub.",
            "Check HF_ENDPOINT and any proxy.",
        ) from None


def _refusal(error: errors.HfHubHTTPError, reference: Reference) -> FleetError:
    name, status = reference.repository, error.response.status_code
    login = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return BadInput(
            f"{name} is gated, and no token with access to it was sent.",
            f"Accept its terms at https://huggingface.co/{name}, then {login}.",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return BadInput(f"{name} has no revision {reference.revision}.")
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return BadInput(
            f"{name} was not found: it is no path, and the hub has no such repository.",
            f"Check the spelling. If the repository is private, {login}.",
        )
    if status in (401, 403):
        return BadInput(
            f"The hub denied access to {name} (HTTP {status}).", f"To sign in, {login}."
        )
    if (seconds := _asked_wait_s(error)) is not None:
        return Refused(
            f"The hub is limiting requests for {name} (HTTP 429).",
            f"Try again in {format_duration(seconds)}. For a higher limit, {login}.",
        )
    return Refused(f"The hub answered HTTP {status} for {name}.", "Try again later.")
