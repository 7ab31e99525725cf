import io
import logging
import sys
import threading
from types import SimpleNamespace

import pytest

from tilewright.cli import generate, terminal
from tilewright.progress import step


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal = is_terminal
        self.shows_progress = threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "Building" in text:
            self.shows_progress.set()
        return super().write(text)


@pytest.mark.parametrize(("is_terminal", "no_color"), [(True, ""), (True, "1"), (False, "")])
def test_slow_work_shows_progress_and_only_a_willing_terminal_gets_colour(monkeypatch, is_terminal, no_color):
    stream = Stream(is_terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    with terminal.reporting(logging.WARNING, None), step("Building"):
        assert stream.shows_progress.wait(60)
        logging.getLogger("tilewright.test").warning("mind this")
    text = stream.getvalue()
    assert "mind this" in text
    assert ("\x1b[1;33m" in text) == (is_terminal and not no_color)
    assert ("\r" in text) == is_terminal


def test_generated_text_keeps_its_tabs_and_joiners_but_no_escape(capsys):
    text = "if x:\n\tpass \N{WOMAN}\N{ZERO WIDTH JOINER}\N{ROCKET}"
    generate._Stream(SimpleNamespace(decode=lambda _: text + "\x1b[2J"), []).show(is_last=True)
    assert capsys.readouterr().out == text + "\\x1b[2J\n"
