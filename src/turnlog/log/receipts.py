"""Which events a receipt lists.

A request mostly repeats the one before it. So a receipt names an earlier call or amendment as its
`base`, and its history is the first `keep` items of that one's, followed by what its own spans cover.
"""

from collections.abc import Callable, Iterable, MutableSequence
from typing import TypeVar

from turnlog.errors import TurnlogError
from turnlog.log.events import AmendHeader, CallHeader, Header, Receipt

T = TypeVar("T")


def receipt_chain(receipt: Receipt, header_at: Callable[[int], Header], known: int = 0) -> list[Receipt]:
    """A receipt and those that it builds on, oldest first, back to but without the call at `known`."""
    chain = [receipt]
    while (base := chain[-1].base) not in (0, known):
        earlier = header_at(base)
        link = earlier.receipt if isinstance(earlier, CallHeader | AmendHeader) else None
        if link is None or link.base >= base:
            raise unreadable_receipt(f"event {base} is not an earlier receipt")
        chain.append(link)
    return chain[::-1]


def apply_receipt(history: MutableSequence[T], receipt: Receipt, own: Iterable[T], width: int = 1) -> None:
    """Turn the history of a receipt's base into the receipt's, in place.

    `own` is what the receipt's spans cover. Each item of the history takes `width` elements.
    """
    history[receipt.keep * width if receipt.base else 0 :] = own


def unreadable_receipt(cause: str) -> TurnlogError:
    return TurnlogError("STORE_DAMAGED", f"a receipt cannot be read: {cause}; run `turnlog verify`")
