"""Which connector takes which URL. Each is imported on use, since its library may not be installed."""

from importlib import import_module
from typing import Any, NamedTuple

from dlmsvdd.connectors.addresses import Address
from dlmsvdd.errors import ConfigError
from dlmsvdd.package import needs_extra


class Connector(NamedTuple):
    module: str
    name: str
    extra: str = ""  # that installs its library

    def load(self, what: str) -> Any:
        with needs_extra(what, self.extra):
            return getattr(import_module(f"dlmsvdd.connectors.{self.module}"), self.name)


VIDEO = Connector("sources.video", "VideoFile", "video")
CAMERA = Connector("sources.video", "Stream", "video")
STREAMS = {"rtsp": CAMERA, "http": CAMERA}
SINKS = {
    "mqtt": Connector("sinks.mqtt", "Mqtt", "mqtt"),
    "mqtts": Connector("sinks.mqtt", "Mqtt", "mqtt"),
    "http": Connector("sinks.webhook", "Webhook"),
    "https": Connector("sinks.webhook", "Webhook"),
    "file": Connector("sinks.folders", "SortedFolders"),
}
SERVERS = {
    "modbus": Connector("plc.modbus", "serve", "modbus"),
    "opc.tcp": Connector("plc.opcua", "serve", "opcua"),
}


def connector_for(address: Address, table: dict[str, Connector], role: str) -> Any:
    if (scheme := address.parts.scheme) not in table:
        given = f"{scheme}://" if scheme else "text with no scheme"
        raise ConfigError(f"{given} is not {role}; give a URL that starts with {', '.join(f'{s}://' for s in table)}")
    return table[scheme].load(f"{scheme}://")
