"""Access control: the API key, TLS, and the Host and Origin checks."""

import hmac
import ipaddress
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import refuse_exposed, user_path
from vla_ros.runtime.remote.api_key import VARIABLE


@dataclass(frozen=True)
class Access:
    """The server's API key (empty for none), whether --insecure was given, and its TLS."""

    key: str = field(default="", repr=False)
    insecure: bool = False
    tls: ssl.SSLContext | None = None

    def address(self, host: str, port: int) -> tuple[socket.AddressFamily, Any]:
        """Resolve the address to bind. Anything but loopback needs a key and TLS, or --insecure."""
        try:
            found = socket.getaddrinfo(
                host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
            )
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"--host {host} is not a local address: {error}") from None
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if self.insecure or _is_loopback(str(address[0])):
            return family, address
        if not self.key:
            raise SettingsError(
                f"On {address[0]}, anyone on the network could use the policy. Put an API key in "
                f"{VARIABLE} or `api_key_file`, or pass --insecure."
            )
        if not self.tls:
            raise SettingsError(
                f"On {address[0]}, the API key and the cameras' pictures would cross the network "
                "in the clear. Leave out --host and connect through `ssh -N -L 8000:localhost:8000 "
                "THIS_MACHINE`, or pass --tls-certificate and --tls-key. On a network that you "
                "trust, pass --insecure."
            )
        return family, address

    def refusal(self, request: web.Request) -> tuple[int, str] | None:
        """Return the HTTP status and reason for rejecting a request, or None to allow it."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return 403, "Web pages of another origin may not use this server."
        if self.key:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(errors="replace"), self.key.encode())
            if not matches or scheme.lower() not in ("api-key", "bearer"):
                return 401, "Send this server's key as `Authorization: Api-Key KEY`."
        elif not self.insecure and not _names_this_machine(host):
            # A web page can point its own name at 127.0.0.1, and is then of the same origin.
            return 403, "Without an API key, this server answers only to a loopback address."
        return None


def load_tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    """Load the PEM files of --tls-certificate and --tls-key. The first may hold the key too."""
    if not certificate:
        if key:
            raise SettingsError("--tls-key has no effect without --tls-certificate. Pass both.")
        return None
    context, key_file = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), user_path(key or certificate)
    try:
        # Without a password, OpenSSL would wait for one on the terminal.
        context.load_cert_chain(user_path(certificate), key_file, password="")
        refuse_exposed(key_file, "the TLS key")
    except OSError as error:
        raise SettingsError(
            f"Cannot load --tls-certificate and --tls-key ({error.strerror}). Give a certificate "
            "and its own private key, in PEM format and without a password."
        ) from None
    return context


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _names_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    # 0.0.0.0 is openpi-client's default host.
    return name in ("localhost", "0.0.0.0", socket.gethostname().lower()) or _is_loopback(name)
