"""A loopback proxy that slows each direction to a rate and adds a delay.

Usage: throttle.py TARGET_PORT BITS_PER_SECOND DELAY_SECONDS. It prints its own port.
"""

import asyncio
import contextlib
import sys
import time

TARGET, RATE, DELAY = int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
QUEUE_SECONDS = 0.05
"""How much may wait for the line, as in a router's buffer."""


async def carry(reader, writer):
    in_flight = asyncio.Queue()

    async def deliver():
        while item := await in_flight.get():
            due, data = item
            await asyncio.sleep(due - time.monotonic())
            writer.write(data)
            await writer.drain()

    delivery, line_free = asyncio.create_task(deliver()), 0
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            line_free = max(line_free, time.monotonic()) + 8 * len(data) / RATE
            in_flight.put_nowait((line_free + DELAY, data))
            await asyncio.sleep(line_free - time.monotonic() - QUEUE_SECONDS)
        in_flight.put_nowait(None)
        await delivery


async def connect(near_reader, near_writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", TARGET)
    await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))


async def main():
    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
