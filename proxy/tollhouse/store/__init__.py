"""State that outlives a process and is shared between processes: rate limits, keys, labels and tickets."""

from tollhouse.store.keys import KeyClaim
from tollhouse.store.labels import CLEARING_SECONDS
from tollhouse.store.store import Store, open_store, store_exists
from tollhouse.store.tickets import Answer, Details, Step, Ticket, TicketTables

__all__ = [
    "CLEARING_SECONDS",
    "Answer",
    "Details",
    "KeyClaim",
    "Step",
    "Store",
    "Ticket",
    "TicketTables",
    "open_store",
    "store_exists",
]
