"""llama-swap, a proxy that starts each model's own server on demand."""

TITLE = "llama-swap"
