"""A connection to the Redis primary that holds a model, with errors that name their cause."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
import msgpack
import redis
from redis import ConnectionPool, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_canopy.config import Settings
from stream_canopy.errors import CanopyError, SettingsError, Unavailable
from stream_canopy.store.keys import FORMAT, Keys

_TIMEOUT = 5
_DURABILITY_TIMEOUT_MS = 2000
# Replies that go away with time, or on another node.
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
)
_PASSING_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")


class Store:
    """Safe to share between threads. Nothing is retried here: only the caller knows if that is safe."""

    def __init__(self, settings: Settings) -> None:
        self.name, self.keys, self._settings = settings.name, Keys.of(settings.name), settings.redis
        self._client: Any = None
        self._nodes: list[dict[str, Any]] = []  # of a Redis Cluster
        try:
            self._options = redis.connection.parse_url(self._settings.url.reveal())
        except ValueError:
            raise SettingsError(
                "redis.url must look like redis://host:6379/0, rediss://host:6379/0 or unix:///path, with "
                "any special characters in a password percent-encoded"
            ) from None
        self._options.setdefault("host" if "path" not in self._options else "path", "localhost")
        self.address = (
            self._options.get("path") or f"{self._options['host']}:{self._options.get('port', 6379)}"
        )
        if self._settings.sentinels:
            self.address = f"the sentinels' {self._service()}"

    @contextmanager
    def redis(self) -> Iterator[Any]:
        """The redis-py client. Its errors leave the block as Unavailable or CanopyError."""
        try:
            if self._client is None:
                self._client = self._connect()
            yield self._client
        except exceptions.AuthenticationError:
            raise CanopyError(f"Redis at {self.address} refused the user name or password") from None
        except redis.sentinel.MasterNotFoundError:
            raise Unavailable(
                f"no sentinel at {', '.join(self._settings.sentinels)} names a primary for {self._service()}."
                " Are they up, and is redis.sentinel_password right?"
            ) from None
        except exceptions.RedisError as error:
            if isinstance(error, _PASSING) or str(error).startswith(_PASSING_CODES):
                self.close()
                raise Unavailable(f"Redis at {self.address} is unavailable: {error}") from None
            raise CanopyError(f"Redis at {self.address} answered: {error}") from None

    def draft(self) -> "Store":
        """Keys beside the model's, in which an import or a rebuild is put together."""
        draft = copy.copy(self)
        draft.keys = Keys.of(self.name, "draft:")
        return draft

    def script(
        self,
        name: str,
        request: dict[str, Any],
        *blobs: bytes,
        first: Sequence[Any] = (),
        durable: bool = False,
        more: Sequence[str] = (),
        meanwhile: Callable[[], None] | None = None,
    ) -> Any:
        """Runs the command `first`, if any, then lua/NAME.lua on the model's keys and `more`.

        `durable` waits for the replicas or the fsync that the settings ask for. `meanwhile` is called while
        Redis works.
        """
        (source, digest), keys = _script(name), (*self.keys, *more)
        # Redis's msgpack reader has no `bin` type.
        script = ("EVALSHA", digest, len(keys), *keys, msgpack.packb(request, use_bin_type=False), *blobs)
        replicas, fsync = self._settings.wait_replicas, self._settings.wait_fsync
        wait = ("WAITAOF", 1, replicas) if fsync else ("WAIT", replicas)
        # One pipeline, because these wait only for the writes of their own connection.
        last = (*wait, _DURABILITY_TIMEOUT_MS) if durable and (replicas or fsync) else ()
        with self.redis() as client:
            try:
                _, reply, reached = _pipelined(client, first, script, last, meanwhile=meanwhile)
            except exceptions.NoScriptError:
                client.script_load(source)
                _, reply, reached = _pipelined(client, first, script, last)
        if last:
            synced, copies = reached if fsync else (True, reached)
            if not synced or copies < replicas:
                got = f"only {copies} of redis.wait_replicas ({replicas})" if synced else "no fsync"
                raise Unavailable(f"Redis at {self.address} confirmed {got} in time")
        return reply

    def microseconds(self) -> int:
        """Since 1970, by the server's clock, which all workers share. It is under 2**53 until 2255."""
        with self.redis() as client:
            seconds, fraction = client.time()
        return int(seconds) * 1_000_000 + int(fraction)

    def check_server(self) -> None:
        """Refuses a server that could lose part of a model. INFO works where CONFIG is forbidden."""
        with self.redis() as client:
            server, memory = client.info("server"), client.info("memory")
        if int(str(server["redis_version"]).split(".")[0]) < 7:
            raise CanopyError(f"Redis at {self.address} is version {server['redis_version']}; 7 is needed")
        # Our keys have no expiry, so the volatile policies cannot drop them.
        if (policy := memory.get("maxmemory_policy", "")).startswith("allkeys"):
            raise CanopyError(
                f"Redis at {self.address} has maxmemory-policy {policy}, which could drop part of the "
                "model. Set it to noeviction"
            )

    def check_format(self, stored: bytes | None) -> None:
        if stored is not None and int(stored) > FORMAT:
            raise CanopyError(
                f"model {self.name} is in format {int(stored)}, and this release reads up to {FORMAT}. "
                "Upgrade stream-canopy"
            )

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.connection_pool.disconnect(inuse_connections=False)

    def _connect(self) -> Any:
        given = self._settings
        common: dict[str, Any] = {
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
        }
        tls = {"ssl_ca_certs": given.ca_file, "ssl_certfile": given.cert_file, "ssl_keyfile": given.key_file}
        secure = self._options.get("connection_class") is redis.SSLConnection
        if secure:
            common |= tls
        elif any(tls.values()):
            raise SettingsError(
                "redis.ca_file, cert_file and key_file need a redis.url that starts rediss://"
            )
        login = {"username": given.username, "password": given.password and given.password.reveal()}
        options = common | self._options | {key: value for key, value in login.items() if value}
        if not given.sentinels:
            return self._find_node(options)
        password = given.sentinel_password and given.sentinel_password.reveal()
        sentinels = redis.Sentinel(
            [_host_and_port(address) for address in given.sentinels],
            sentinel_kwargs=common | {"ssl": secure, "password": password},
        )
        # This pool asks the sentinels at each new connection, so it follows a failover by itself.
        options = {key: options[key] for key in options.keys() - {"host", "port", "connection_class"}}
        return self._open(
            options, partial(redis.SentinelConnectionPool, self._service(), sentinels, ssl=secure)
        )

    def _find_node(self, options: dict[str, Any]) -> Any:
        """In Redis Cluster one node holds the whole model, and any other that is up can say which."""
        for address in [{}, *self._nodes]:
            try:
                client = self._open(options | address)
                break
            except exceptions.MovedError as moved:
                client = self._open(options | {"host": moved.host or options["host"], "port": moved.port})
                break
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                if address == (self._nodes or [{}])[-1]:
                    raise
        with suppress(exceptions.ResponseError):  # no cluster, or no permission
            nodes = {
                tuple(node[:2]) for slots in client.execute_command("CLUSTER", "SLOTS") for node in slots[2:]
            }
            self._nodes = [{"host": host.decode(), "port": port} for host, port in nodes if host]
        return client

    def _open(self, options: dict[str, Any], pool: Callable[..., Any] = ConnectionPool) -> Any:
        try:
            client: Any = redis.Redis(connection_pool=pool(**options, command_packer=_Packer()))
            self.check_format(client.hget(self.keys.meta, "format"))
        except TypeError as error:
            raise SettingsError(
                f"redis.url has an unknown option (for TLS, use rediss://): {error}"
            ) from None
        return client

    def _service(self) -> str:
        """With Sentinel, the URL's host is the primary's name, in which letter case matters."""
        return urlsplit(self._settings.url.reveal()).netloc.rpartition("@")[2].partition(":")[0]


class _Packer:
    """redis-py's own first checks each argument in Python, which takes six times as long as packing it."""

    def pack(self, command: str | bytes, *arguments: Any) -> list[bytes]:
        return [hiredis.pack_command((*command.split(), *arguments))]


def _pipelined(
    client: Any, *commands: Sequence[Any], meanwhile: Callable[[], None] | None = None
) -> list[Any]:
    """The replies, with None for an empty command. The library's pipeline cannot be left between the two."""
    connection = client.connection_pool.get_connection()
    try:
        for command in filter(None, commands):
            connection.send_command(*command)
        if meanwhile:
            meanwhile()
        return [connection.read_response() if command else None for command in commands]
    except BaseException:
        connection.disconnect()  # replies may be left unread
        raise
    finally:
        client.connection_pool.release(connection)


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        return parts.hostname or "localhost", parts.port or 26379
    except ValueError:
        raise SettingsError("redis.sentinels takes addresses such as host:26379") from None


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files(__package__) / "lua"
    shebang, body = (folder / f"{name}.lua").read_text().split("\n", 1)
    keys = ", ".join(f"{key} = KEYS[{number}]" for number, key in enumerate(Keys._fields, 1))
    source = f"{shebang}\nlocal key = {{{keys}}}\n{(folder / 'shared.lua').read_text()}\n{body}"
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
