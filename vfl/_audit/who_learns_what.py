"""Prints the table in `docs/security.md`, from the declarations that the audit enforces."""

from vfl._base.leakage import Contents, Form
from vfl._transcripts.reading import PROTOCOLS

_READABLE = (Form.CLEAR, Form.ROWS, Form.POOLED, Form.OWN_SUM, Form.POSITIONS, Form.KEY)


def table() -> str:
    lines = [
        "| Protocol | The guest or coordinator learns | A host or client learns | Hidden as |",
        "|---|---|---|---|",
    ]
    for protocol in PROTOCOLS:
        contents = [*protocol.to_guest.values(), *protocol.to_host.values()]
        forms = sorted({c.form.value for c in contents if c.form not in _READABLE}, key=str.lower)
        cells = protocol.title, _opened(protocol.to_guest), _opened(protocol.to_host)
        lines.append(f"| {' | '.join([*cells, ', '.join(forms)])} |")
    return "\n".join(lines)


def _opened(contents: Contents) -> str:
    phrases = [content.opens for content in contents.values() if content.opens]
    return ". ".join(text[0].upper() + text[1:] for text in phrases) or "Nothing more"


if __name__ == "__main__":
    print(table())
