"""What the server takes on. docs/serving.md lists these, with those of a message in `wire`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    connections: int = 32
    queue: int = 16
    """Requests that may wait for the policy, beside the one that it is answering."""
    http_body_bytes: int = 8 * 2**20
    history_bytes: int = 64 * 2**20
    """Of the frames that are kept for one connection."""
    transfer_seconds: float = 30.0
    """For a client to send an HTTP body, or to take a reply."""
    ping_seconds: float = 20.0
