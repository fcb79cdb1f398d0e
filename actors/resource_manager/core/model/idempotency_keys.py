"""Lets a client repeat a submission whose answer it may have missed, and get the same application.

Each submission carries an idempotency key, which messages and rows call its ticket. It finds its application
until the client confirms that it has heard how that ended. One that is still unconfirmed when its application
is packed among the `KeptJobs` is kept there, so a client that was away for hours does not run its job again.
"""

from aioyarn.actors.resource_manager.core.model.rm_app import RMApp


class IdempotencyKeys:
    """Maps tickets to the applications that are not packed."""

    def __init__(self) -> None:
        self._applications: dict[str, RMApp] = {}

    def find(self, ticket: str | None, user: str) -> RMApp | None:
        application = None if ticket is None else self._applications.get(ticket)
        return application if application and application.user == user and not application.refusal else None

    def add(self, ticket: str | None, application: RMApp) -> None:
        if ticket is not None and self._applications.get(ticket) is not application:
            self.drop(ticket)
            self._applications[ticket] = application
            application.tickets = application.tickets or {}
            application.tickets[ticket] = None

    def drop(self, ticket: str) -> None:
        if (application := self._applications.pop(ticket, None)) is not None:
            del application.tickets[ticket]

    def drop_all_of(self, application: RMApp) -> None:
        while application.tickets:
            del self._applications[application.tickets.popitem()[0]]
