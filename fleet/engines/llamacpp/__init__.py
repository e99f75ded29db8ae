"""llama.cpp's llama-server."""

TITLE = "llama.cpp"
