"""uvicorn's server, with fewer wake-ups while it is idle."""

import asyncio

import uvicorn


class Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """Update the Date header and check `should_exit` once a second. uvicorn's ten times cost 0.2% of a core."""
        while not await self.on_tick(0):
            await asyncio.sleep(1)
