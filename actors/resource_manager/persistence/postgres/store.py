"""The store in PostgreSQL, which several managers share. Only the holder of the leader lease can write."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
import anyio.to_thread

from aioyarn.actors.resource_manager.persistence.postgres import schema
from aioyarn.actors.resource_manager.persistence.postgres.blobs import BLOBS, PostgresBlobs
from aioyarn.actors.resource_manager.persistence.postgres.leader_lease import (
    POLL_SECONDS,
    TAKEOVER_SECONDS,
    LeaderLease,
)
from aioyarn.actors.resource_manager.persistence.postgres.session import PostgresSession
from aioyarn.actors.resource_manager.persistence.store import Change, CommitInDoubt, StoredRow, decode
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.errors import ConfigError, StoreUnavailable
from aioyarn.protocols.saved import Rows

STATEMENT_SECONDS = 5
# One statement reads or writes about this much at most, so it meets its deadline however large the store is.
STATEMENT_ROWS = 5000
STATEMENT_BYTES = 2**22
# While a new leader recovers a large store, full garbage collections can delay its renewals of the lease. It
# therefore asks the standbys to wait longer: by this many times as long as it took to read the store.
_RECOVERY_FACTOR = 20

_READ = """
SELECT owner, name, data FROM (
    SELECT *, sum(length(data)) OVER (ORDER BY owner, name) - length(data) AS bytes_before
    FROM (SELECT * FROM aioyarn.rows WHERE (owner, name) > (%(owner)s::bigint, %(name)s::bytea)
        ORDER BY owner, name LIMIT %(rows)s) AS page
) AS measured WHERE bytes_before < %(bytes)s ORDER BY owner, name
"""
_CLEAR = "DELETE FROM aioyarn.rows WHERE owner = ANY(%(owners)b::bigint[])"
_CHANGE = """
WITH changes (owner, name, data) AS (
    SELECT * FROM unnest(%(owners)b::bigint[], %(names)b::bytea[], %(data)b::bytea[])
), deleted AS (
    DELETE FROM aioyarn.rows USING changes
    WHERE changes.data IS NULL AND (rows.owner, rows.name) = (changes.owner, changes.name)
)
INSERT INTO aioyarn.rows SELECT * FROM changes WHERE data IS NOT NULL
ON CONFLICT (owner, name) DO UPDATE SET data = excluded.data
"""

log = Log(__name__)


@dataclass
class _ChangeColumns:
    """The changes that one statement writes, as one array for each column."""

    owners: list[int] = field(default_factory=list)
    names: list[bytes] = field(default_factory=list)
    data: list[bytes | None] = field(default_factory=list)
    size: int = 0


class PostgresStore:
    """A `StateStore` that several managers share. `managers` is as for `LeaderLease`.

    Once `open` has returned, the caller must run `leader_lease.keep_renewing`.
    """

    is_durable = True

    def __init__(self, url: str, managers: Sequence[str] = ()) -> None:
        self.leader_lease = LeaderLease(url, managers)
        self.blobs = PostgresBlobs(url, self.leader_lease)
        self._session = PostgresSession(url, STATEMENT_SECONDS)
        # A limiter of its own, so that threads that read logs cannot delay a commit.
        self._thread = anyio.CapacityLimiter(1)
        self._serial = 0  # The number of the latest write that was begun.
        self._saved = 0  # The number of the latest that is known to be committed.
        self._missing_keys: schema.MissingKeys | None = None

    def __str__(self) -> str:
        return self._session.place

    async def open(self) -> dict[int, Rows]:
        """Stand by until this manager holds the leader lease, and then return the rows.

        A database that cannot be used at the start is a `ConfigError`. Later outages are waited out.
        """
        try:
            await schema.prepare(self._session)
        except StoreUnavailable as error:
            raise ConfigError(str(error)) from None
        last_error = None
        while True:
            try:
                await self._migrate()
                if (owners := await self._take_over()) is not None:
                    return owners
            except StoreUnavailable as error:
                if str(error) != last_error:
                    log.warning("standing by, without the store", error=(last_error := str(error)))
                await anyio.sleep(POLL_SECONDS)

    async def _migrate(self) -> None:
        """Add the primary keys, or warn once of why they are missing. Only a publication needs them."""
        missing = await schema.add_primary_keys(self._session)
        if missing is not None and missing != self._missing_keys:
            log.warning(missing.event, error=missing.cause)
        self._missing_keys = missing

    async def _take_over(self) -> dict[int, Rows] | None:
        """Wait for the lease to be free, read the rows, and claim it. Return None if the claim is lost.

        Reading comes before claiming, so that a store which must be refused is left as it was.
        """
        # An idle connection may break during a long wait, and its failure would start the wait again.
        self._session.close()
        seen = await self.leader_lease.wait_until_free()
        began = anyio.current_time()
        owners = await anyio.to_thread.run_sync(
            partial(self._decode, await self._read()), limiter=self._thread
        )
        timeout = TAKEOVER_SECONDS + (anyio.current_time() - began) * _RECOVERY_FACTOR
        try:
            is_won = await self.leader_lease.claim(seen, timeout)
        except StoreUnavailable:  # A frozen holder's transaction was in the way, and has now been ended.
            is_won = await self.leader_lease.claim(seen, timeout)
        return owners if is_won else None

    async def _read(self) -> list[tuple[int, bytes, bytes]]:
        rows: list[tuple[int, bytes, bytes]] = []
        after = {"owner": BLOBS + 1, "name": b"", "rows": STATEMENT_ROWS, "bytes": STATEMENT_BYTES}
        while page := await self._session.run(_READ, after):
            rows += page
            after["owner"], after["name"], _ = page[-1]
        return rows

    def _decode(self, rows: list[tuple[int, bytes, bytes]]) -> dict[int, Rows]:
        named: Iterable[StoredRow] = ((owner, name.decode(), data) for owner, name, data in rows)
        return decode(named, self._session.place)

    async def write(self, changes: Iterable[Change]) -> None:
        cleared, parts = await anyio.to_thread.run_sync(partial(_arrange, changes), limiter=self._thread)
        self._serial += 1
        is_in_doubt = False
        try:
            while True:
                is_old_connection = self._session.is_connected
                try:
                    await self._write(cleared, parts)
                    break
                except StoreUnavailable as error:
                    is_in_doubt |= isinstance(error, CommitInDoubt)
                    # After a stall, a successor may have read this write. Check that there is none, before
                    # clients are told that their work is refused.
                    if not self.leader_lease.may_act:
                        await self.leader_lease.renew()
                    # An old connection may have broken at a restart of the database, so try a new one.
                    if not is_old_connection:
                        raise
        except StoreUnavailable as error:
            raise (CommitInDoubt if is_in_doubt else StoreUnavailable)(str(error)) from None
        self._saved = self._serial
        self.leader_lease.has_current_version.set()

    async def _write(self, cleared: list[int], parts: list[_ChangeColumns]) -> None:
        session = self._session
        self.leader_lease.raise_if_lost()
        async with session.transaction():
            # The fence is a statement of its own, so that the next ones see any write that it waited for.
            await self.leader_lease.fence(session, self._serial, self._saved)
            for start in range(0, len(cleared), STATEMENT_ROWS):
                await session.run(_CLEAR, {"owners": cleared[start : start + STATEMENT_ROWS]})
            for part in parts:
                await session.run(_CHANGE, vars(part))

    def seconds_unconfirmed(self) -> float:
        return self.leader_lease.seconds_unconfirmed()

    async def close(self) -> None:
        self._session.close()
        self.blobs.close()
        await self.leader_lease.release()


def _arrange(changes: Iterable[Change]) -> tuple[list[int], list[_ChangeColumns]]:
    """Return the owners to clear, and the changes to write after that, cut into statements.

    Only the last change of each row is kept, because one statement cannot change a row twice.
    """
    cleared: dict[int, None] = {}
    latest: dict[int, dict[str, bytes | None]] = {}
    for owner, name, data in changes:
        if name is None:
            cleared[owner], latest[owner] = None, {}
        else:
            latest.setdefault(owner, {})[name] = data
    parts: list[_ChangeColumns] = []
    for owner, rows in latest.items():
        for name, data in rows.items():
            if not parts or len(parts[-1].owners) >= STATEMENT_ROWS or parts[-1].size >= STATEMENT_BYTES:
                parts.append(_ChangeColumns())
            part = parts[-1]
            part.owners.append(owner)
            part.names.append(name.encode())
            part.data.append(data)
            part.size += len(data or b"")
    return list(cleared), parts
