"""Shares one login between isolated jobs and the user's own agent.

An isolated agent has a private copy of its state folder, and so of its login. But a refresh token
works only once: when one copy is renewed, all others are dead. Three things keep them alive:

- A renewed login is copied out to the real folder, as far as `login_rules.py` allows.
- A login that has changed in the real folder is copied into the sandbox.
- Agents take turns to renew. Our proxy cannot read the request, but it sees the connection to the
  profile's `renewal_hosts`, and holds that back until the job has the lock (`renewal_lock.py`). If
  someone else has renewed by then, the request would carry a used token, for which a server may
  revoke the whole login. So we refuse the connection. The agent then reads its login file again,
  and finds the new tokens.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from agenthost.errors import FileRefused
from agenthost.launch.launch import Launch
from agenthost.launch.login_rules import to_save, tokens_of, with_tokens_of
from agenthost.launch.renewal_lock import STALE_SECONDS, try_lock
from agenthost.local.files import MAX_TEXT_BYTES, open_under, write_under
from agenthost.local.folders import real_path
from agenthost.patches.cache import key_of
from agenthost.profiles.login_database import copy_renewals
from agenthost.profiles.profile import AgentProfile
from agenthost.sandbox.copying import make_mount_point
from agenthost.sandbox.network.failures import ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.sandbox import Sandbox
from agenthost.sandbox.view import View
from agentregistry import RegistryError
from agentregistry.toolkit import replacing

# How often the files are compared: normally, and during a renewal, for whose result others wait.
IDLE_SECONDS = 1.0
BUSY_SECONDS = 0.02
# A renewal that fails may leave no trace in the file, so a turn also ends after this time.
TURN_SECONDS = 30.0
# An agent may have read its old token before we replaced the file, and codex even queues several
# renewals. A new token needs none, so for this long a connection is taken to carry the old one.
IN_FLIGHT_SECONDS = 30.0
# Most agents take no lock, so the user's own cannot be made to wait for a job. If one expiry sends
# both to renew, the job gives way: it waits this long, and then finds the login renewed.
GIVE_WAY_SECONDS = 3.0
_MOST_REMEMBERED = 16
_UNUSABLE = (OSError, FileRefused, RegistryError, ValueError, RecursionError)


class SharedLogin:
    """Keeps the login files of one real state folder in step with those in its `layer`.

    Files at or below a path in `apart` are left alone. Call `start` before the layer is mounted,
    and `close` after the sandbox has ended.
    """

    def __init__(
        self, profile: AgentProfile, folder: Path, layer: Path, apart: Sequence[Path] = ()
    ) -> None:
        self.folder = folder
        self.root: int | None = None
        """A descriptor of the sandbox's `/`, while it runs. A mounted overlay may not notice what
        is written straight to its layer, so we write through this.
        """
        self._profile, self._layer, self._apart = profile, layer, apart
        self._found: dict[Path, bytes] = {}
        """Each real file's content when it was last in step with the layer."""
        self._tokens: dict[Path, object] = {}
        """The tokens that each file in the layer had when it was last complete."""
        self._replaced: deque[tuple[Path, object]] = deque(maxlen=_MOST_REMEMBERED)
        """The tokens that the real files had earlier."""
        self._received_at = -math.inf
        self._turn: ExitStack | None = None
        self._turn_ends = math.inf

    def start(self) -> None:
        """Reset the layer to the real files. A named session's layer may hold a used token."""
        self._sync_database(self.folder, self._layer)
        for name in self._names():
            with suppress(*_UNUSABLE):
                for folder in (self._layer.parent, self._layer):
                    folder.mkdir(mode=0o700, exist_ok=True)
                file = self._layer / name
                if file.parent.resolve() == file.parent:
                    file.unlink(missing_ok=True)
                # Always a plain copy. Through a symlink, the agent would write to another layer.
                content = _read((self.folder / name).resolve())
                if content is not None and make_mount_point(self._layer, name, is_dir=False):
                    file.chmod(0o600)
                    file.write_bytes(content)
                    self._found[name], self._tokens[name] = content, tokens_of(content)

    def sync(self) -> None:
        """Copy out what the agent has renewed, and copy in what others have."""
        before = dict(self._tokens)
        for name in self._names():
            # The agent may have made the file a symlink to a secret, or a folder.
            with suppress(*_UNUSABLE):
                self._sync_file(name)
        if self._tokens != before or time.monotonic() > self._turn_ends:
            self._end_turn()

    def close(self) -> None:
        self.root = None
        self.sync()
        self._sync_database(self._layer, self.folder)
        self._end_turn()

    def _sync_database(self, source: Path, target: Path) -> None:
        """SQLite's locks do not reach through an overlay, so this needs the sandbox to be down."""
        if (name := self._profile.login_database) and self._is_shared(Path(name)):
            # The agent may have made the file, or SQLite's files beside it, a symlink or a pipe.
            files = list(self._layer.glob(f"{name}*"))
            if all(file.is_file() and not file.is_symlink() for file in files):
                copy_renewals(source / name, target / name, with_tokens_of)

    @property
    def is_renewing(self) -> bool:
        return self._turn is not None

    def is_renewed_at(self, host: Host) -> bool:
        hosts = map(Host.parse, self._profile.renewal_hosts)
        return any(each.covers(host) for each in hosts) and any(self._tokens.values())

    async def wait_for_turn(self) -> None:
        """Return once the agent may renew. Raises `ProxyError` if another program does so."""
        with anyio.move_on_after(0 if self._profile.renewal_lock else GIVE_WAY_SECONDS):
            while not self._turn:
                self._refuse_used_token()
                await anyio.sleep(BUSY_SECONDS)
        while not self.try_turn():  # noqa: ASYNC110 (another process holds the lock)
            await anyio.sleep(BUSY_SECONDS)

    def try_turn(self) -> bool:
        """Return whether the agent may renew now. Raises `ProxyError` if it must not at all."""
        if not self._turn and (lock := try_lock(self.folder, self._profile.renewal_lock)):
            # Look only once we have the lock, since its last holder saves before it lets go.
            with lock:
                self._refuse_used_token()
                self._turn, self._turn_ends = lock.pop_all(), time.monotonic() + TURN_SECONDS
        else:
            self._refuse_used_token()
        return self.is_renewing

    def _refuse_used_token(self) -> None:
        self.sync()
        if time.monotonic() < self._received_at + IN_FLIGHT_SECONDS:
            raise ProxyError(503, "another program has just renewed this login; read it again")

    def _end_turn(self) -> None:
        if self._turn:
            self._turn.close()
            self._turn = None

    def _sync_file(self, name: Path) -> None:
        target, found = (self.folder / name).resolve(), self._found.get(name)
        inside, real = _read(self._layer / name), _read(target)
        tokens, changed_outside = tokens_of(inside), real != found
        # An agent that keeps its tokens in memory may write them over the newer ones we gave it.
        went_back = tokens != tokens_of(found) and (name, tokens) in self._replaced
        if inside and tokens is not None and not went_back:
            only_tokens = not any(map(name.match, self._profile.logins))
            if content := to_save(name.name, found, inside, real, only_tokens=only_tokens):
                with replacing(target) as draft:
                    draft.write_bytes(real := content)
            self._tokens[name] = tokens
        # A real file without tokens is not copied in, and `found` stays, so nothing overwrites it.
        if real is None or not tokens_of(real):
            return
        if (changed_outside or went_back) and real != inside:
            if self.root is None:
                return
            write_under(self.root, self.folder / name, real.decode())
            if tokens_of(real) != tokens:
                self._tokens[name], self._received_at = tokens_of(real), time.monotonic()
        if found and tokens_of(found) != tokens_of(real):
            self._replaced.append((name, tokens_of(found)))
        self._found[name] = real

    def _names(self) -> list[Path]:
        globs = (*self._profile.logins, *self._profile.token_files)
        places = (self.folder, self._layer)
        names = {file.relative_to(at) for at in places for glob in globs for file in at.glob(glob)}
        return sorted(filter(self._is_shared, names))

    def _is_shared(self, name: Path) -> bool:
        # A copy below a symlinked folder would take the link's place, and hide its other files.
        file = self.folder / name
        paths = (file, real_path(file))
        is_apart = any(path.is_relative_to(each) for path in paths for each in self._apart)
        return not is_apart and real_path(file.parent) == file.parent


class Logins:
    """The shared logins of all `agents` in a sandbox whose `view` has layers."""

    def __init__(self, agents: Sequence[Launch], view: View) -> None:
        assert view.layers is not None
        private = {folder.resolve() for folder in view.state}
        profiles = {
            folder.resolve(): agent.profile
            for agent in agents
            if agent.profile and (agent.profile.logins or agent.profile.token_files)
            for folder in agent.profile.state_paths(agent.env)
        }
        # A hidden login must stay out of the sandbox, and a really writable one needs no copy.
        others = [path.resolve() for path in (*view.hidden, *view.writable)]
        self._logins = []
        # Sorted, so that all jobs take their locks in the same order.
        for folder in sorted(private & profiles.keys()):
            layer = view.layers.resolve() / key_of(folder)
            apart = [path for path in others if path not in folder.parents]
            self._logins.append(SharedLogin(profiles[folder], folder, layer, apart))
        self._turn_began = anyio.Event()

    def start(self) -> None:
        for login in self._logins:
            login.start()

    def close(self) -> None:
        for login in self._logins:
            login.close()

    async def keep_in_step(self, sandbox: Sandbox) -> None:
        """Sync the logins until cancelled, which must happen before the sandbox closes."""
        for login in self._logins:
            login.root = sandbox.root if login.folder in sandbox.mounts.layers.over else None
        while self._logins:
            is_busy = any(login.is_renewing for login in self._logins)
            self._turn_began = anyio.Event()
            with anyio.move_on_after(BUSY_SECONDS if is_busy else IDLE_SECONDS):
                await self._turn_began.wait()
            for login in self._logins:
                login.sync()

    async def before_connecting(self, host: Host) -> None:
        """Hold back a connection that would renew a login, until it is this sandbox's turn."""
        with anyio.move_on_after(TURN_SECONDS + STALE_SECONDS):
            for login in self._logins:
                if login.is_renewed_at(host):
                    await login.wait_for_turn()
                    self._turn_began.set()
            return
        raise ProxyError(503, "another program is still renewing this login")


def _read(file: Path) -> bytes | None:
    """Return a regular file's content, or None if it is missing. No symlink is followed."""
    try:
        with open_under(None, file) as opened:
            content = opened.read(MAX_TEXT_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(content) > MAX_TEXT_BYTES:
        raise FileRefused(f"{file} is too large for a login")
    return content
