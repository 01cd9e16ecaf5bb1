"""SQLite and PostgreSQL behind one interface, on the recorders of `eventsourcing`."""

from ledger.errors import UnusableLedger
from ledger.storage.base import Database


def open_database(location: str, *, create: bool = True) -> Database:
    """`location` is a SQLite path or a PostgreSQL URL. Each driver loads only when it is used."""
    if location.startswith(("postgresql://", "postgres://")):
        from ledger.storage.postgres import PostgresDatabase

        database: Database = PostgresDatabase(location)
    elif "://" in location:
        scheme = location.partition("://")[0]
        raise UnusableLedger(f"--db takes a SQLite path or a postgresql:// URL, not {scheme}://")
    else:
        from ledger.storage.sqlite import SQLiteDatabase

        database = SQLiteDatabase(location, create=create)
    try:
        database.prepare(create=create)
    except BaseException:
        database.close()
        raise
    return database
