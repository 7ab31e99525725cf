"""Standard error: warnings, errors, and progress on whatever takes more than two seconds."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tilewright import progress
from tilewright.files import writing

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_FRAMES = 0.15
_SECONDS_BETWEEN_LOGGED_STEPS = 10.0

_writing = threading.RLock()
_status: "Live | None" = None


def printable(text: str, keep: str = "") -> str:
    """Names come from users' files, so a control character is spelled out and never sent to a terminal."""
    return "".join(c if c.isprintable() or c == "\n" or c in keep else repr(c)[1:-1] for c in text)


def complain(message: str) -> None:
    _say("error", "red", message)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Take the progress line away while something else is printed."""
    global _status
    with _writing:
        if _status:
            _status.stop()
            _status = None
        yield


@contextmanager
def reporting(level: int, logfile: str | None) -> Iterator[None]:
    """Show the library's log and progress for the length of the block."""
    log = logging.getLogger("tilewright")
    handlers: list[logging.Handler] = [_Handler(level)]
    if logfile:
        with writing(logfile):
            handlers.append(logging.FileHandler(logfile, encoding="utf-8", errors="backslashreplace"))
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        stack.callback(setattr, log, "propagate", log.propagate)
        log.setLevel(min(level, logging.INFO))
        # Some frameworks put a handler on the root logger, which would repeat every line.
        log.propagate = False
        for handler in handlers:
            log.addHandler(handler)
            stack.callback(handler.close)
            stack.callback(log.removeHandler, handler)
        ticker = _Ticker(shown=level <= logging.WARNING)
        stack.enter_context(progress.listening(ticker.update))
        stack.callback(ticker.stop)
        ticker.start()
        try:
            yield
        except Exception as error:
            # The caller tells the terminal, by when the file is closed.
            for file in handlers[1:]:
                file.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
            raise


def _console() -> "Console":
    """Imported late, since most commands have nothing to say here."""
    from rich.console import Console

    return Console(stderr=True)


def _say(label: str, colour: str, message: str) -> None:
    from rich.text import Text

    with undisturbed():
        _console().print(
            Text.assemble((f"{label}:", f"bold {colour}"), " ", printable(message)), soft_wrap=True
        )


def _show_status(console: "Console", text: str, seconds: float) -> None:
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    global _status
    spinner = Spinner("line")
    spinner.start_time = 0
    line = Text.assemble(
        str(spinner.render(seconds)), f" {seconds:.0f} s  {text}", no_wrap=True, overflow="ellipsis"
    )
    with _writing:
        _status = _status or Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        _status.start()
        _status.update(line, refresh=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        colour = "yellow" if record.levelno >= logging.WARNING else "default"
        _say(record.levelname.lower(), colour, record.getMessage())


class _Ticker(threading.Thread):
    """A spinner on a terminal; in a pipe, a plain line now and then."""

    def __init__(self, shown: bool) -> None:
        super().__init__(daemon=True)
        self._shown = shown
        self._steps: tuple[str, ...] = ()
        self._stopped = threading.Event()

    def update(self, steps: tuple[str, ...]) -> None:
        if len(steps) > len(self._steps):
            logging.getLogger(__name__).info("%s", steps[-1])
        self._steps = steps

    def stop(self) -> None:
        self._stopped.set()
        self.join()
        with undisturbed():
            pass

    def run(self) -> None:
        started = time.monotonic()
        logged_at = started - _SECONDS_BETWEEN_LOGGED_STEPS
        logged = ""
        if not self._shown or self._stopped.wait(_QUIET_SECONDS):
            return
        console = _console()
        while True:
            text, now = printable(": ".join(self._steps)).replace("\n", " "), time.monotonic()
            if text and console.is_interactive:
                _show_status(console, text, now - started)
            elif text and text != logged and now - logged_at >= _SECONDS_BETWEEN_LOGGED_STEPS:
                with undisturbed():
                    console.out(f"{text}...", highlight=False)
                logged, logged_at = text, now
            if self._stopped.wait(_SECONDS_BETWEEN_FRAMES):
                return
