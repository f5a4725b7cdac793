"""A gateway's state, models and settings as one zip file, taken while it runs."""

import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gateway.errors import UserError
from gateway.store.database import DATABASE, JOURNAL, SNAPSHOT, read_only
from gateway.store.files import PRIVATE, replacing
from gateway.store.receipt import RECEIPT, Receipt

FORMAT = b"pca-gateway backup, format 1"  # the zip file's comment
CONFIG = "gateway.toml"
_TRIES = 5


def write_backup(out: Path, state: Path, models: Path, config: Path | None) -> list[str]:
    """Returns the names in it."""
    if not (state / SNAPSHOT).exists() or not (state / DATABASE).exists():
        raise UserError(f"{state} is not a gateway's state folder. Give the gateway's --state or --config.")
    if not models.is_dir():
        raise UserError(f"There is no folder of models at {models}. Give the gateway's --models or --config.")
    if out.exists() and not _is_backup(out):
        raise UserError(f"{out} exists and is not a backup. Choose another name.")
    with (
        replacing(out, PRIVATE) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        tempfile.TemporaryDirectory(dir=out.parent) as scratch,  # not /tmp, which may be in memory
    ):
        archive.comment = FORMAT
        _copy_state(state, Path(scratch))
        for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
            archive.write(path, f"state/{path.relative_to(scratch)}")
        archive.writestr(f"state/{RECEIPT}", Receipt(set_back=True).model_dump_json())
        for path in sorted(models.glob("*/*.json")):  # after the state, so that its models are all there
            archive.write(path, f"models/{path.relative_to(models)}")
        if config:
            archive.write(config, CONFIG)
        return archive.namelist()


def restore_backup(backup: Path, state: Path, models: Path) -> bytes | None:
    """Returns the settings file, if the backup has one. It replaces nothing, unless by an equal."""
    if not _is_backup(backup):
        raise UserError(f"{backup} is not a backup that this release can read. Make one with `pca-gateway backup`.")
    if (state / DATABASE).exists() or (state / SNAPSHOT).exists() or any((state / JOURNAL).glob("*")):
        raise UserError(f"{state} has a gateway's state already. Move it away, or give another --state.")
    with zipfile.ZipFile(backup) as archive:
        if damaged := archive.testzip():
            raise UserError(f"{backup} is damaged: {damaged} fails its checksum.")
        folders = {"state": state, "models": models}
        members = [(name, PurePosixPath(name).parts) for name in archive.namelist()]
        targets = {
            name: folders[parts[0]].joinpath(*parts[1:])
            for name, parts in members
            if parts[0] in folders and ".." not in parts
        }
        for name, path in targets.items():
            if name.startswith("models/") and path.exists() and path.read_bytes() != archive.read(name):
                raise UserError(f"{path} differs from the backup's. Move it away, or give another --models.")
        for path in targets.values():
            for suffix in ("-wal", "-shm"):  # SQLite would write an earlier database's log into this one
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        for name, path in targets.items():
            with archive.open(name) as member, replacing(path, PRIVATE if name.startswith("state/") else None) as file:
                shutil.copyfileobj(member, file)
        return archive.read(CONFIG) if CONFIG in archive.namelist() else None


def _is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == FORMAT
    except zipfile.BadZipFile:
        return False


def _copy_state(state: Path, into: Path) -> None:
    """The journal must go on from the snapshot, so the two are copied again if a new snapshot came between."""
    for _ in range(_TRIES):
        before = (state / SNAPSHOT).stat()
        shutil.copyfile(state / SNAPSHOT, into / SNAPSHOT)
        _copy_database(state / DATABASE, into)
        _copy_journal(state / JOURNAL, into / JOURNAL)  # after the database, which must not be ahead of it
        after = (state / SNAPSHOT).stat()
        if (before.st_ino, before.st_mtime_ns) == (after.st_ino, after.st_mtime_ns):
            break
    else:
        raise UserError("The gateway is too busy for a backup. Try again later, or stop it first.")
    for path in state.glob("*.db"):
        if path.name != DATABASE:
            _copy_database(path, into)


def _copy_journal(journal: Path, into: Path) -> None:
    into.mkdir(exist_ok=True)
    for path in journal.glob("*"):
        with suppress(FileNotFoundError):  # the gateway has just reused one of the oldest
            shutil.copyfile(path, into / path.name)


def _copy_database(path: Path, into: Path) -> None:
    (into / path.name).unlink(missing_ok=True)
    try:
        with read_only(path) as database:
            database.execute("VACUUM INTO ?", (str(into / path.name),))
    except sqlite3.Error as error:
        raise UserError(f"Cannot copy {path}: {error}. Run this as its owner, with room for a copy.") from None
