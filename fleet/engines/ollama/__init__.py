"""Ollama, which is set by variables alone and loads its models on demand."""

TITLE = "Ollama"
