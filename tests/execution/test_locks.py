"""A folder has one writer, also on a file system without locks."""

import errno
import os
import subprocess
import sys

import pytest
from support import blobs, run

from genbound import GenboundError
from genbound.execution.folder import locked

fcntl = pytest.importorskip("fcntl")
CODES = ["ENOLCK", "EOPNOTSUPP", "ENOSYS"]
KILLED_HOLDER = """
import errno, fcntl, os, pathlib, sys
from genbound.execution.folder import locked
def flock(*arguments):
    raise OSError(getattr(errno, sys.argv[2]), "no locks")
fcntl.flock = flock
with locked(pathlib.Path(sys.argv[1])):
    os._exit(9)
"""


def fail_to_lock(monkeypatch, code):
    def flock(*arguments):
        raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", CODES)
def test_a_run_starts_and_resumes_and_keeps_others_out(tmp_path, monkeypatch, code):
    fail_to_lock(monkeypatch, code)
    options = {"out": tmp_path, "supersamples": 1, "splits": 2}
    first = run("linear", *blobs(), **options).summary()
    with locked(tmp_path), pytest.raises(GenboundError, match="Another command"):
        run("linear", *blobs(), **options)
    assert run("linear", *blobs(), **options).summary().gap == first.gap


@pytest.mark.parametrize("code", CODES)
def test_a_folder_that_was_copied_with_its_lock_file(tmp_path, monkeypatch, code):
    (tmp_path / ".lock").touch()
    fail_to_lock(monkeypatch, code)
    with locked(tmp_path), pytest.raises(GenboundError, match="Another command"), locked(tmp_path):
        pass


def test_a_killed_holder_frees_the_folder(tmp_path, monkeypatch):
    assert subprocess.call([sys.executable, "-c", KILLED_HOLDER, tmp_path, "ENOLCK"]) == 9
    assert (tmp_path / ".lock-owner").exists()
    fail_to_lock(monkeypatch, "ENOLCK")
    with locked(tmp_path):
        assert str(os.getpid()) in (tmp_path / ".lock-owner").read_text()


def test_another_fault_is_named(tmp_path, monkeypatch):
    fail_to_lock(monkeypatch, "EIO")
    with pytest.raises(GenboundError, match="Cannot write"), locked(tmp_path):
        pass
