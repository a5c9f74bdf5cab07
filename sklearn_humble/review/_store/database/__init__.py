"""Connections and transactions. Only this package tells SQLite and PostgreSQL apart."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from .base import ROWS_AT_ONCE, Database
from .postgres import PostgreSQL
from .sqlite import SQLite

__all__ = ["ROWS_AT_ONCE", "Database", "Storage", "connect"]

Storage: TypeAlias = str | os.PathLike | None


def connect(storage: Storage, *, create: bool) -> Database:
    """Return the database at an address. It is opened when it is first used."""
    if storage is None or storage == ":memory:":
        return SQLite(None, create=True)
    if not isinstance(storage, str | os.PathLike):
        raise _bad_storage(f"a value of type {type(storage).__name__}")
    address = os.fspath(storage)
    if not address:
        raise _bad_storage("''")
    if address.startswith(("postgresql://", "postgres://")):
        return PostgreSQL(address)

    # Other ways to name a server must not become the name of a file. They may hold a
    # password, so the errors show only how they start.
    if scheme := re.match(r"\s*[\w+:]{2,}:/", address):
        raise _bad_storage(f"an address that starts with {scheme[0]!r}")
    if setting := re.search(r"^[\w\s]+=|password\s*=", address):
        raise _bad_storage(
            f"connection settings such as {setting[0]!r}. Write them as "
            "postgresql://user@host/name, or if it is a file, give its absolute path"
        )
    return SQLite(Path(address).expanduser().absolute(), create=create)


def _bad_storage(received: str) -> ValueError:
    return ValueError(
        "storage must be None, the path of a file, or a string that starts with "
        f"'postgresql://', got {received}."
    )
