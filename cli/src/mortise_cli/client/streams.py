"""Standard input, output and error, used as a Unix tool uses them.

A pipe or a file gets exactly the text, in UTF-8 whatever the locale. A terminal gets its own encoding, and never a
control character: what a model or a server writes could otherwise move the cursor, retitle the window or fill the
clipboard.
"""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from mortise_cli.client.errors import BAD_INPUT, ClientError
from mortise_common.documents import FileError

# C0 but for tab and newline, DEL, C1, and the marks that reverse the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIGPIPE = 13


def escape_controls(text: str) -> str:
    """Escapes control characters as JSON does, so a document that is copied from the screen still means the same."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write(text: str) -> None:
    if sys.stdout is None:
        raise FileError("standard output", None, "it is closed")
    if os.isatty(1):
        data = escape_controls(text).encode(sys.stdout.encoding, "backslashreplace")
    else:
        data = text.encode(errors="backslashreplace")
    write_all(1, data, "standard output")


def write_all(descriptor: int, data: bytes, name: str) -> None:
    """Writes without a buffer, so that what has been written survives a kill."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(name, None, f"cannot be written: {error.strerror}") from None


def one_line(message: str) -> str:
    return escape_controls(" ".join(part.strip() for part in message.split("\n")))


def say(message: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"mortise: {one_line(message)}\n")


def input_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


@contextmanager
def unix_exits() -> Iterator[None]:
    """Turns a failure into one line and its status. Ctrl-C and a closed pipe end the process by their signals."""
    try:
        yield
    except (ClientError, FileError) as error:
        say(str(error))
        sys.exit(error.exit_status if isinstance(error, ClientError) else BAD_INPUT)
    except KeyboardInterrupt:
        _die_by(signal.SIGINT)
    except BrokenPipeError:
        _die_by(_SIGPIPE)


def _die_by(number: int) -> NoReturn:
    """Ends the process by a signal. A shell leaves a loop only for that, and not for a child that exits with 130."""
    if os.name == "posix":
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    sys.exit(128 + number)
