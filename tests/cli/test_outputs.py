"""The validation of the command's output paths."""

import os
from pathlib import Path

import pytest

from prl_jax.cli.outputs import check_paths


@pytest.fixture(autouse=True)
def create_files(tmp_path, monkeypatch):
    """Creates a read-only file, and a writable file in a read-only directory."""
    monkeypatch.chdir(tmp_path)
    # The superuser may write anywhere, so access is decided by the owner's permission bit.
    monkeypatch.setattr(os, "access", lambda path, _: bool(Path(path).stat().st_mode & 0o200))
    Path("read-only.png").touch(0o400)
    Path("locked").mkdir()
    Path("locked/writable.png").touch(0o600)
    Path("locked").chmod(0o500)


@pytest.mark.parametrize("option", ["plot", "predictions"])
def test_check_paths_requires_writable_file_for_overwritten_output(option):
    check_paths(None, **{option: "locked/writable.png"})
    with pytest.raises(ValueError, match=f"--{option} 'read-only.png' is read-only"):
        check_paths(None, **{option: "read-only.png"})


def test_check_paths_requires_writable_directory_for_checkpoint():
    check_paths(None, checkpoint="read-only.png")
    with pytest.raises(ValueError, match="--checkpoint must be a file in a writable directory"):
        check_paths(None, checkpoint="locked/writable.png")


@pytest.mark.parametrize("path", ["locked/new.csv", ".", "read-only.png/new.csv"])
def test_check_paths_rejects_path_that_cannot_be_created(path):
    with pytest.raises(ValueError, match="--predictions must be a file in a writable directory"):
        check_paths(None, predictions=path)


def test_check_paths_rejects_second_name_of_one_file():
    Path("link.png").hardlink_to("locked/writable.png")
    with pytest.raises(ValueError, match="same file as FILE"):
        check_paths("locked/writable.png", plot="link.png")
    with pytest.raises(ValueError, match="same file as --plot"):
        check_paths(None, plot="new.png", checkpoint="locked/../new.png")
