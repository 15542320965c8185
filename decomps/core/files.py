"""Writing files so that a failure leaves no partial file and harms no old one."""

import contextlib
import ctypes
import errno
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

_PREFIX = ".decomps-"
_MOST_ENTRIES = 10_000
"""A folder with more is no bundle's own, and is not copied."""


@contextlib.contextmanager
def scratch_beside(folder: Path) -> Iterator[Path]:
    """An empty folder on the file system of `folder`, and outside it if possible."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "it is a file, not a folder", str(folder))
    real = folder.resolve()
    home = next(each for each in (*real.parents, real) if each.exists())
    if real.exists() and (os.path.ismount(real) or not os.access(home, os.W_OK)):
        home = real
    with tempfile.TemporaryDirectory(dir=home, prefix=_PREFIX) as scratch:
        (new := Path(scratch, "new")).mkdir()
        yield new


def _prepare(new: Path, folder: Path) -> list[Path]:
    for file in (files := sorted(new.iterdir())):
        if (old := folder / file.name).is_dir():
            raise IsADirectoryError(errno.EISDIR, f"{old.name} is a folder", str(old))
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
        if old.exists():
            shutil.copymode(old, file)
    return files


@contextlib.contextmanager
def staging(folder: Path, last: str) -> Iterator[Path]:
    """An empty folder whose files move into `folder` if the block succeeds, and else vanish.

    Other files in `folder` stay. The file named `last`, which may refer to the others, moves last.
    """
    with tempfile.TemporaryDirectory(dir=folder, prefix=_PREFIX) as scratch:
        yield Path(scratch)
        for file in sorted(_prepare(Path(scratch), folder), key=lambda file: file.name == last):
            file.replace(folder / file.name)


def _exchange(one: Path, other: Path) -> None:
    """Swap two folders in one step. Only Linux has this call, and not on every file system."""
    rename = sys.platform == "linux" and getattr(
        ctypes.CDLL(None, use_errno=True), "renameat2", None
    )
    here, swap = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    if not rename or rename(here, os.fsencode(one), here, os.fsencode(other), swap):
        raise OSError(ctypes.get_errno() or errno.ENOSYS, "cannot exchange folders")


def _move_files(files: list[Path], folder: Path, names: Collection[str], backup: Path) -> None:
    """The files with these `names` leave, and then `files` come. A failure undoes both."""
    leaving = [(folder / name, backup / name) for name in names if os.path.lexists(folder / name)]
    done = []
    try:
        for source, target in [*leaving, *((file, folder / file.name) for file in files)]:
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise


def replace_files(new: Path, folder: Path, stale: Collection[str], index: str) -> None:
    """Give `folder` the files of `new`, from `scratch_beside`, in place of the `stale` ones.

    While they move, a finished copy made of hard links stands in for the folder, so a kill leaves
    it whole. Where that cannot be done, the file `index` leaves first and comes last.
    """
    folder = folder.resolve()
    files = sorted(_prepare(new, folder), key=lambda file: file.name == index)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        new.rename(folder)
        return
    names = dict.fromkeys([index, *stale, *(file.name for file in files)])
    (backup := new.with_name("old")).mkdir()
    if not _stand_in(files, folder, names, away := new.with_name("copy")):
        _move_files(files, folder, names, backup)
        return
    try:
        _move_files(files, away, names, backup)
    finally:
        _exchange(away, folder)  # a process may have the folder open, or as its working directory


def _stand_in(files: list[Path], folder: Path, names: Collection[str], away: Path) -> bool:
    """Whether `folder` is now at `away`, and a copy with the new files in its place."""
    is_large = any(True for _ in itertools.islice(folder.rglob("*"), _MOST_ENTRIES, None))
    if is_large or away.is_relative_to(folder):
        return False

    def replaced(parent: str, _children: list[str]) -> Collection[str]:
        return names if Path(parent) == folder else ()

    try:
        shutil.copytree(folder, away, symlinks=True, ignore=replaced, copy_function=os.link)
        for file in files:
            os.link(file, away / file.name)
        _exchange(away, folder)
    except OSError:
        return False
    return True
