"""vLLM's OpenAI-compatible server."""

TITLE = "vLLM"
