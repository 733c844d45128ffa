"""Ends a script with one message and a non-zero exit after bad input, a full disk or Ctrl-C."""

import signal
import sqlite3
import sys
import types
from collections.abc import Callable

from cleanleague.util import errors, interrupts
from cleanleague.util.command_line import hints
from cleanleague.util.errors import UserError, is_out_of_memory
from cleanleague.util.interrupts import reconnect_output


def _message_for(error: Exception) -> str | None:
    """None for a fault in the code, which needs its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if is_out_of_memory(error):
        if any(library in str(error) for library in ("CUDA", "CUBLAS", "CUDNN")):
            return (
                "the GPU's memory is full. Stop other programs that use it, raise --num-minibatches, "
                "use fewer envs or fewer --num-steps, or add --no-cuda."
            )
        return "there is not enough memory. Use fewer envs, fewer --num-steps, fewer players or a smaller network."
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"a file is in the way of the folder {error.filename}. Choose another folder."
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"{error}. What was saved is intact. Check that the folder can be written to and that its disk has room."
    if type(error) is sqlite3.DatabaseError:
        return f"ledger.sqlite is damaged ({error}). Move it away to start a new ledger."
    return None


def _become_main(script: Callable[[], object]) -> None:
    """cProfile runs a script without making it `__main__`, where its classes and its file are looked for."""
    names = getattr(script, "__globals__", {})
    if names.get("__name__") == "__main__" and names is not vars(sys.modules["__main__"]):
        sys.modules["__main__"] = types.ModuleType("__main__")
        vars(sys.modules["__main__"]).update(names)


def run_script(script: Callable[[], object]) -> None:
    _become_main(script)
    try:
        with interrupts.noted():
            script()
    except BrokenPipeError:  # The output went to a program such as `head`, which has seen enough.
        sys.exit(141)
    except KeyboardInterrupt as interrupt:
        reconnect_output()
        print(f"Interrupted. What was saved so far is intact. {hints.get('carry on', '')}".strip(), file=sys.stderr)
        sys.exit(interrupts.exit_status(signal.SIGTERM if signal.SIGTERM in interrupt.args else signal.SIGINT))
    except Exception as error:
        if (message := _message_for(error)) is None:
            raise
        message += f"\n{hints['carry on']}" if "carry on" in hints and not isinstance(error, UserError) else ""
        sys.exit(f"Error: {errors.printable(message)}" if errors.is_news(message) else 1)
