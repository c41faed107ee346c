"""vLLM's entry point. It lies outside the package, so that a server which does not ask for gdnjit
does not load its library either."""

import os


def register() -> None:
    """vLLM calls this in each of its processes, and by default for every installed plugin."""
    if "gdnjit" in os.environ.get("VLLM_PLUGINS", "").split(","):
        from gdnjit import _vllm

        _vllm.register()
