"""The formats that a mask holds. Each pattern allows only valid values, and leaves out some rare ones."""

from mortise_compiler.schemas.regular.expressions import Expr
from mortise_compiler.schemas.regular.patterns import whole

_HEX = "[0-9a-fA-F]"

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
# No leap seconds: most parsers refuse them.
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:[zZ]|[+-]{_CLOCK})"

_COUNT = r"\d{1,9}"
_HOURS = f"T(?:{_COUNT}H(?:{_COUNT}M(?:{_COUNT}S)?)?|{_COUNT}M(?:{_COUNT}S)?|{_COUNT}S)"
_DAYS = f"(?:{_COUNT}Y(?:{_COUNT}M(?:{_COUNT}D)?)?|{_COUNT}M(?:{_COUNT}D)?|{_COUNT}D)"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_H16 = f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return f"(?:{_H16}(?::{_H16}){{0,{most - 1}}})?" if most else ""


_IPV6 = "|".join(
    [
        f"{_H16}(?::{_H16}){{7}}",
        f"::{_groups(7)}",
        *(f"(?:{_H16}:){{{before}}}:{_groups(7 - before)}" for before in range(1, 8)),
        f"::(?:[fF]{{4}}:)?{_IPV4}",
    ]
)

# The counts keep a label within 63 characters and a name within 253, which no plain regex could add up.
_FIRST_LABEL = "[a-zA-Z0-9](?:-?[a-zA-Z0-9]){0,30}"
_NEXT_LABEL = r"(?:\.[a-zA-Z0-9](?:-?[a-zA-Z0-9]){0,18})"
_HOSTNAME = f"{_FIRST_LABEL}{_NEXT_LABEL}{{0,5}}"
_MAILBOX = r"[\w!#$%&'*+/=?^`{|}~-]"
_EMAIL = rf"{_MAILBOX}(?:\.?{_MAILBOX}){{0,31}}@{_FIRST_LABEL}{_NEXT_LABEL}{{1,3}}"

_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_VARIABLE = r"\w+(?:\.\w+)*(?::[1-9]\d{0,3}|\*)?"


def _uri(letters: str, *, relative: bool) -> str:
    """RFC 3986, without IP literals in brackets. `letters` are what RFC 3987 adds."""

    def one_of(signs: str) -> str:
        return rf"(?:[\w.~!$&'()*+,;={signs}{letters}-]|%{_HEX}{{2}})"

    path, tail = one_of(":@/"), one_of(":@/?")
    rooted = rf"//(?:{one_of(':')}*@)?{one_of('')}*(?::\d{{0,5}})?(?:/{path}*)?|/(?:{one_of(':@')}{path}*)?"
    start = f"[a-zA-Z][a-zA-Z0-9+.-]*:(?:{rooted}|{one_of(':@')}{path}*)?"
    if relative:
        start += f"|(?:{rooted}|{one_of('@')}+(?:/{path}*)?)?"
    return rf"(?:{start})(?:\?{tail}*)?(?:#{tail}*)?"


_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_COUNT}W)",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(r"\xa0-\ud7ff", relative=False),
    "iri-reference": _uri(r"\xa0-\ud7ff", relative=True),
    "uri-template": rf"(?:[\w!#$&(-/:;=?@\[\]~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d{{0,8}})(?:#|{_POINTER})",
}
_BASE64 = "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?"

MASKED_FORMATS = frozenset(_PATTERNS)


def format_language(name: str) -> Expr:
    return whole(_PATTERNS[name])


def base64_language() -> Expr:
    return whole(_BASE64)
