"""Runs a Python program for the sake of gdnjit's program cache: `compile_only.py PROGRAM ...`.

Each call for a GPU compiles and launches nothing, so no kernel can hang here. The results are
then meaningless, and so is the program's own verdict.
"""

import contextlib
import io
import runpy
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

import gdnjit
from gdnjit._launch import ask, launch, runs_gpu_code


def main() -> None:
    calls: list[Exception | None] = []

    def only_ask(
        function: Callable[..., int], emulator: str, inputs: Sequence[Any], results: Any
    ) -> None:
        # A model is patched only after a trial on the CPU has given right results.
        if not any(isinstance(x, Tensor) and runs_gpu_code(x, emulator) for x in inputs):
            return launch(function, emulator, inputs, results)
        before = gdnjit.cache_info().compiles
        try:
            ask(function, emulator, inputs, results)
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
