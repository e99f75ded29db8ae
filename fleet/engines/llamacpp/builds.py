"""Which of llama.cpp's rules a binary follows. A packager's build number is often its own."""

import re

# The first build with each flag.
_LANDMARKS = {
    "--swa-full": 5429,
    "--kv-unified": 5913,
    "--cache-ram": 6723,
    "--fit": 7407,
    "--sleep-idle-seconds": 7492,
    "--spec-draft-n-max": 8955,
    "--load-mode": 10105,
}
_LEAST_UPSTREAM = 1000
_NUMBER = re.compile(r"\(build (\d{1,6})|^b?(\d{1,6})(?: |$)")


def build_of(version: str | None, help_text: str) -> int | None:
    """Its own number where its flags bear that out, else the oldest build with those flags."""
    found = _NUMBER.search(version or "")
    claimed = int(found[1] or found[2]) if found else 0
    flags = set(re.findall(r"--[a-z][\w-]*", help_text))
    oldest = max((build for flag, build in _LANDMARKS.items() if flag in flags), default=0)
    if not oldest:
        return claimed if claimed >= _LEAST_UPSTREAM else None
    too_new = any(oldest < build <= claimed for build in _LANDMARKS.values())
    return oldest if claimed < oldest or too_new else claimed
