"""Runs a Python program for the sake of gdnjit's program cache: `compile_only.py PROGRAM ...`.

Each call compiles and launches nothing, so no kernel can hang here. The results are then
meaningless, and so is the program's own verdict.
"""

import contextlib
import io
import runpy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gdnjit
from gdnjit._launch import ask, launch


def main() -> None:
    calls: list[Exception | None] = []

    def only_ask(
        function: Callable[..., int], emulator: str, inputs: Sequence[Any], _: Any
    ) -> None:
        before = gdnjit.cache_info().compiles
        try:
            ask(function, emulator, inputs)
        except Exception as error:
            calls.append(error)
            raise
        calls.append(None)
        if gdnjit.cache_info().compiles > before:
            print("compiled a program", file=sys.__stdout__, flush=True)

    for name, module in list(sys.modules.items()):
        if name.startswith("gdnjit.") and vars(module).get("launch") is launch:
            vars(module)["launch"] = only_ask

    del sys.argv[0]
    run = runpy.run_module if sys.argv[0] == "pytest" else runpy.run_path
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        run(sys.argv[0], run_name="__main__")
    if error := next(filter(None, calls), None):
        raise error
    if not calls:
        sys.exit(f"{output.getvalue()}\nit made no call")


if __name__ == "__main__":
    main()
