"""Atomic output files and temporary files."""

import os
import re
import secrets
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

type Location = str | os.PathLike[str]

_temporary_files: dict[Path, BinaryIO] = {}


def remove_temporary_files() -> None:
    """Remove every temporary file. A signal handler calls this just before the process exits."""
    for path, stream in list(_temporary_files.items()):
        with suppress(OSError, ValueError):
            os.close(stream.fileno())  # Windows cannot remove an open file
        with suppress(OSError):
            path.unlink()


def _remove_temporary_file(path: Path, process_id: int) -> None:
    if process_id == os.getpid():  # a forked child does not own its parent's files
        path.unlink(missing_ok=True)
        _temporary_files.pop(path, None)


class TemporaryCopy(os.PathLike[str]):
    """The path of a closed temporary file that holds `chunks`, and is removed with this object."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        descriptor, self.name = tempfile.mkstemp(prefix="mixtura-")
        weakref.finalize(self, _remove_temporary_file, Path(self.name), os.getpid())
        with open(descriptor, "wb") as stream:
            _temporary_files[Path(self.name)] = stream
            stream.writelines(chunks)

    def __fspath__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.name,)


def _find_descriptor(path: Path) -> int | None:
    """Return the open file descriptor that a path such as /dev/stdout or /dev/fd/3 refers to."""
    while path.parent.resolve() != Path("/dev/fd").resolve() or not path.name.isdecimal():
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


@contextmanager
def written(path: Location | BinaryIO) -> Iterator[BinaryIO]:
    """Yield a stream whose content reaches `path` only if the block succeeds. A stream is passed on."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    descriptor = _find_descriptor(Path(path)) if os.path.exists(path) else None
    if descriptor is not None or (os.path.exists(path) and not os.path.isfile(path)):
        # Replacing or reopening the target would discard what a shell's >> appends to. The copy is
        # seekable, which a zip writer assumes of any regular file.
        with tempfile.TemporaryFile() as copy:
            yield copy
            copy.seek(0)
            sys.stdout.flush()
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                shutil.copyfileobj(copy, stream)
        return
    target = Path(path).resolve()
    # 40 characters take at most 160 bytes, and a file name may have 255.
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        stream = open(temporary_path, "xb")  # noqa: SIM115
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with stream:
            _temporary_files[temporary_path] = stream
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        _remove_temporary_file(temporary_path, os.getpid())


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Location | None]) -> None:
    """Raise ValueError, before any long work, for an output that is unwritable or would replace an input."""
    input_paths = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    directories = [path for path in input_paths if path.is_dir()]
    # An input directory also contains the targets of its links.
    for directory in list(directories):
        links = (path for path in directory.rglob("*") if path.is_symlink() and path.exists())
        for link in links:
            (directories if link.is_dir() else input_paths).append(link)
    targets = set()
    for path in filter(None, outputs):
        target = path.resolve()
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a directory.")
        if path.is_file() and any(path.samefile(input_path) for input_path in input_paths):
            raise ValueError(f"Cannot write {path}: it is an input. Choose another name.")
        if path.exists() and (not path.is_file() or _find_descriptor(path) is not None):
            continue
        if any(target.is_relative_to(directory.resolve()) for directory in directories):
            raise ValueError(f"Cannot write {path}: it is inside an input directory. Choose another path.")
        if target in targets:
            raise ValueError(f"Cannot write {path} twice. Give each output a different name.")
        targets.add(target)
        if not target.parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no directory {path.parent}.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
        probe = target.with_name(f".{secrets.token_hex(4)}.part")
        try:
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def relocated(message: str, where: Callable[[int], str]) -> str:
    """An error's message, with the row that it names by position described by `where`."""
    return re.sub(r"(?<= in )row (\d+)(?=[.,] )", lambda found: where(int(found[1])), message)
