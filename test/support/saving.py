"""The ways in which editors save a text, and what the first release saved."""

from pathlib import Path

STORED = Path(__file__).parents[1] / "promises" / "stored"

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf16": lambda text: text.encode("utf-16"),
    "padded": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode("utf-8-sig"),
}
