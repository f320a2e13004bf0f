"""Lists of names in messages, which stay short however many names there are."""

from collections.abc import Iterable
from typing import Any


def listed(texts: Iterable[str], limit: int) -> str:
    """The first few texts as they are, and how many more there are."""
    texts = list(texts)
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def some(names: Iterable[Any], limit: int = 8) -> str:
    """The first few names, quoted."""
    return listed((repr(str(name)) for name in names), limit)
