"""Keeps the passwords and tokens of URLs out of all that the program shows or stores.

No rule tells a token from any other option, so the whole user information, query and fragment count as secret.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

HIDDEN = "..."
"""This stands where a part of a URL was left out."""

# `pathlib` turns the two slashes of a URL into one.
_SCHEME = r"(?:(?<![\w+.-])[a-z][\w+.-]+://|(?<![\w.])(?:https?|x?roots?):/)"
# The second form has a password in which "/", "?" or "#" is not escaped, so what follows the colon is no port.
_LOGIN = re.compile(r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#:]|$)).*?@", re.DOTALL)
# Off the web, "?" is also a wildcard and "#" a letter. They start options if a key follows, or a file's name is over.
_OPTIONS = re.compile(r"[?#](?=[^?/=]*=)|(?:(?<=\.root)|(?<=\.csv)|(?<=\.gz)|(?<=\.parquet))[?#]")
_NEXT_LINK = re.compile(r"(?=::[a-z][\w+.-]+://)", re.IGNORECASE)
_SHORTEST_SECRET = 4  # A shorter value is no secret, and would match parts of any message.


def is_url(name: str) -> bool:
    return re.match(r"([a-z][\w+.-]*::)*[a-z][\w+.-]+://", name, re.IGNORECASE) is not None


def is_http(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


class Link(NamedTuple):
    """One URL of a chain such as `zip://a.root::https://host/all.zip`. Its parts add up to its text."""

    scheme: str
    login: str
    place: str
    options: str

    def shown(self) -> str:
        return f"{self.scheme}{self.login and f'{HIDDEN}@'}{self.place}{self.options and f'?{HIDDEN}'}"


def links_of(name: str) -> list[Link]:
    """Splits any name. A local path is one link that has only a `place`."""
    return list(map(_link, [name] if is_http(name) else _NEXT_LINK.split(name)))


def _link(text: str) -> Link:
    if not (found := re.search(_SCHEME, text, re.IGNORECASE)):
        return Link("", "", text, "")
    scheme, rest = text[: found.end()], text[found.end() :]
    if found[0].lower() in ("file://", "local://"):
        return Link(scheme, "", rest, "")
    login = match[0] if (match := _LOGIN.match(rest)) else ""
    rest = rest[len(login) :]
    start = re.search("[?#]", rest) if re.match(r"https?:|(web)?davs?:", found[0].lower()) else _OPTIONS.search(rest)
    cut = start.start() if start else len(rest)
    return Link(scheme, login, rest[:cut], rest[cut:])


class SecretUrl(str):
    """As a text, this is a URL without its secrets, and so is safe wherever a name goes. `address` is the whole URL.

    A text that is made from it has no address. Two of them are equal only if their addresses are.
    """

    address: str

    def __new__(cls, shown: str, address: str) -> Self:
        url = super().__new__(cls, shown)
        url.address = address
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return SecretUrl, (str(self), self.address)

    def __eq__(self, other: object) -> bool:
        return self.address == other.address if isinstance(other, SecretUrl) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def address_of(name: str) -> str:
    """Returns the name with its secrets, which only the library that opens it may see."""
    return name.address if isinstance(name, SecretUrl) else name


def split_url_tree(address: str) -> tuple[str, str | None]:
    """Takes the tree out of `https://host/a.root:tree?query`, or of a URL that ends in `.root:tree`."""
    *inner, last = links_of(address)
    if match := re.fullmatch(r"(.+\.root):([^:?#]+)([?#].*)?", last.place, re.DOTALL):
        last = last._replace(place=match[1], options=(match[3] or "") + last.options)
    elif match := re.fullmatch(rf"(.+\.root|\?{re.escape(HIDDEN)}):([\w/;.-]+)", last.options):
        last = last._replace(options=match[1])
    return joined([*inner, last]), match[2] if match else None


def joined(links: Iterable[Link]) -> str:
    return "".join(part for link in links for part in link)


def hide_secrets(name: str) -> str:
    """Returns a `SecretUrl` for a URL that may have secrets, and any other name as it is."""
    if isinstance(name, SecretUrl) or not re.search(_SCHEME, name, re.IGNORECASE):
        return name
    file, tree = split_url_tree(name)
    shown = "".join(link.shown() for link in links_of(file))
    return name if shown == file else SecretUrl(shown if tree is None else f"{shown}:{tree}", name)


def lacks_secrets(address: str) -> bool:
    """Says whether this is a URL as it was shown or stored, with parts left out."""
    return any(link.login == f"{HIDDEN}@" or link.options == f"?{HIDDEN}" for link in links_of(address))


def without_secrets(text: str, *names: str) -> str:
    """Hides the secrets of each URL in a message, and those of `names` even where they stand alone."""
    secrets = set()
    for link in (link for name in names for link in links_of(address_of(name))):
        values = [option.split("=", 1)[-1] for option in re.split("[?#&]", link.options)]
        values += [link.options[1:], link.login[:-1], *re.split("[:/?#@]", link.login)]
        secrets |= {*values, *map(unquote, values)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_SECRET else text
    url = rf"""{_SCHEME}\S*[^\s'":,;)>\]]"""
    return re.sub(url, lambda match: str(hide_secrets(match[0])), text, flags=re.IGNORECASE)


def record_without_secrets(record: Any) -> Any:
    """Hides the secrets in every text of a record that has JSON's types."""
    if isinstance(record, dict):
        return {key: record_without_secrets(value) for key, value in record.items()}
    if isinstance(record, list | tuple):
        return list(map(record_without_secrets, record))
    if isinstance(record, str) and ":/" in record:
        return str(hide_secrets(record)) if is_url(record) else without_secrets(record)
    return record
