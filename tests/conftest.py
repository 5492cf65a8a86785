import json
import signal
import sys
from dataclasses import dataclass

import pytest

from genbound.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def ctrl_c_as_in_a_terminal():
    """Have SIGINT raise KeyboardInterrupt. A shell's background job would start with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run a command in this process, in an empty folder. A traceback fails the test.

    This skips `genbound.__main__`, and has one core by default, so no worker needs to start.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["genbound", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code or 0, *capfd.readouterr())

    return run
