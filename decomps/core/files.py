"""Writing files so that a failure leaves no partial file and harms no old one."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staging(folder: Path, last: str | None = None) -> Iterator[Path]:
    """An empty folder whose files move into `folder` if the block succeeds, and else vanish.

    Other files in `folder` stay. The file named `last`, which may refer to the others, moves last.
    """
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "it is a file, not a folder", str(folder))
    home = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    with tempfile.TemporaryDirectory(dir=home, prefix=".decomps-") as scratch:
        yield Path(scratch)
        files = sorted(Path(scratch).iterdir(), key=lambda file: file.name == last)
        moves = {file: folder / file.name for file in files}
        for new, old in moves.items():
            if old.is_dir():
                raise IsADirectoryError(errno.EISDIR, f"{old.name} is a folder", str(old))
            if new.is_file():
                with new.open("rb+") as stream:
                    os.fsync(stream.fileno())
            if old.exists():
                shutil.copymode(old, new)
        folder.mkdir(parents=True, exist_ok=True)
        for new, old in moves.items():
            new.replace(old)
