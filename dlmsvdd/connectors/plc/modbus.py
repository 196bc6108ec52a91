"""The handshake as Modbus TCP registers. One request reads them all as they were at one moment."""

import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import astuple

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from dlmsvdd.connectors.addresses import Address
from dlmsvdd.connectors.plc.handshake import Handshake
from dlmsvdd.connectors.plc.running import check_free

PORT = 502
LAYOUT, REGISTERS = ">11HfI", 15  # the fields of `Signals`, in order
WRITABLE = "trigger", "model"
FUNCTIONS = 3, 4, 6, 16, 23  # read holding or input registers; write one or several; write and read


@asynccontextmanager
async def serve(address: Address, handshake: Handshake) -> AsyncIterator[None]:
    async def on_request(
        function: int,
        _start: int,
        first: int,
        _count: int,
        registers: list[int],
        written: list[int] | list[bool] | None,
    ) -> ExcCodes | None:
        if function not in FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written:
            handshake.write(**dict(zip(WRITABLE[first:], written, strict=False)))
        registers[:REGISTERS] = struct.unpack(f">{REGISTERS}H", struct.pack(LAYOUT, *astuple(handshake.read())))
        return None

    blocks = [
        SimData(0, len(WRITABLE), datatype=DataType.REGISTERS),
        SimData(len(WRITABLE), REGISTERS - len(WRITABLE), datatype=DataType.REGISTERS, readonly=True),
    ]
    check_free(*address.listening(PORT))
    server = ModbusTcpServer(SimDevice(0, blocks, action=on_request), address=address.listening(PORT))
    await server.serve_forever(background=True)
    try:
        yield
    finally:
        await server.shutdown()
