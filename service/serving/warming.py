"""Loading versions before they are asked for, so that no request is the slow first one."""

from contextlib import suppress

import anyio

from dlmsvdd.errors import DlmsvddError
from dlmsvdd.service.serving.model_cache import ModelCache
from dlmsvdd.workers.store.aliases import Aliases
from dlmsvdd.workers.store.errors import StoreError

POLL_SECONDS = 2.0
WAIT_SECONDS = 30.0


class Warmer:
    """Loads the versions that aliases point at, while the cache has room. Workers and other replicas move them too."""

    def __init__(self, models: ModelCache, aliases: Aliases, room: int) -> None:
        self._models, self._aliases, self._room = models, aliases, room
        self._warm = anyio.Event()

    async def run(self) -> None:
        seen: list[tuple[str, int]] = []
        while True:
            with suppress(StoreError):
                found = await anyio.to_thread.run_sync(self._aliases.newest, self._room, abandon_on_cancel=True)
                for ref, _ in (each for each in found if each not in seen and len(self._models) < self._room):
                    with suppress(DlmsvddError):  # a version that fails must not hold the others up
                        await self._models.serve(ref)
                seen = found
                self._warm.set()
            await anyio.sleep(POLL_SECONDS)

    async def wait(self) -> None:
        """Until the versions that served when the process started are loaded."""
        with anyio.move_on_after(WAIT_SECONDS):
            return await self._warm.wait()
        raise StoreError("the service is still loading its models")
