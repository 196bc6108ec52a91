"""Video files, network streams and USB cameras, read by FFmpeg through PyAV."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import av
import numpy as np

from dlmsvdd.connectors.addresses import Address
from dlmsvdd.connectors.protocol import Frame
from dlmsvdd.connectors.sources.feed import Feed
from dlmsvdd.data.listing import printable
from dlmsvdd.errors import DataError

log = logging.getLogger(__name__)

SILENT_SECONDS, RECONNECT_SECONDS = 5.0, 0.5
# Over UDP a lost packet smears the picture. A long probe would delay the first frame.
NETWORK = {"rtsp_transport": "tcp", "analyzeduration": "200000", "protocol_whitelist": "tcp,rtp,udp,http"}


class VideoFile(Feed):
    """Every frame is scored, and has the same id whenever this file is read."""

    def __init__(self, path: Path, *, triggered: bool) -> None:
        name, status = printable(path), path.stat()
        try:
            container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise DataError(f"'{name}' cannot be read as a video: {error.strerror}") from None
        identity = repr((path.resolve(), status.st_size, status.st_mtime_ns))
        super().__init__(name, self._decoded(container, identity), live=False, triggered=triggered)

    def _decoded(self, container: Any, identity: str) -> Iterator[Frame]:
        def with_id(frame: Frame) -> Frame:
            return replace(
                frame, id=hashlib.sha256(f"{identity} {frame.name.rpartition('#')[2]}".encode()).hexdigest()[:32]
            )

        with container:
            number = 0
            try:
                for picture in _pictures(container, self.name):
                    yield with_id(_frame(f"{self.name}#{number}", picture))
                    number += 1
            except av.FFmpegError as error:
                yield with_id(Frame(f"{self.name}#{number}", error=f"the video is damaged from here: {error.strerror}"))


class Stream(Feed):
    """A live stream or a camera device. Unless `once`, it is opened again whenever it ends."""

    def __init__(self, place: Address | Path, *, once: bool, triggered: bool) -> None:
        self._once = once
        if isinstance(place, Path):
            self._location, self._options = str(place), dict[str, Any](format="v4l2")
        else:
            self._location, self._options = _with_credentials(place), {"options": NETWORK}
        super().__init__(str(place), self._decoded(), live=True, triggered=triggered)
        self.problem = f"Connecting to {self.name}"

    def _decoded(self) -> Iterator[Frame]:
        number, last = 0, 0.0
        while not self._closed.is_set():
            try:
                with av.open(self._location, timeout=SILENT_SECONDS, **self._options) as container:
                    for picture in _pictures(container, self.name):
                        frame = _frame(f"{self.name}#{number}", picture)
                        if self.problem and number:
                            self.gaps += 1
                            gap = (
                                f"{self.name} gave no frame for {frame.arrived - last:.1f} s, so parts may have gone by"
                            )
                            log.warning("%s", gap)
                            frame = replace(frame, warnings=[gap])
                        self.problem, number, last = None, number + 1, frame.arrived
                        yield frame
                cause = "the stream ended"
            except av.FFmpegError as error:  # its own text has the URL, and so the password
                cause = (
                    f"nothing came for {SILENT_SECONDS:g} s" if isinstance(error, av.ExitError) else str(error.strerror)
                )
            if self._once and not number:
                raise DataError(f"{self.name} cannot be read: {cause}")
            if self._once:
                return
            self.problem = f"{self.name} cannot be read, and is being tried again: {cause}"
            time.sleep(RECONNECT_SECONDS)


def _with_credentials(address: Address) -> str:
    user, password = (quote(os.environ.get(f"DLMSVDD_CAMERA_{each}", ""), safe="") for each in ("USERNAME", "PASSWORD"))
    place = address.host and address.parts.netloc
    return address.parts._replace(netloc=f"{user}:{password}@{place}" if user else place).geturl()


def _pictures(container: Any, name: str) -> Iterator[av.VideoFrame]:
    if not container.streams.video:
        raise DataError(f"'{name}' holds no video")
    yield from container.decode(video=0)


def _frame(name: str, picture: av.VideoFrame) -> Frame:
    if picture.is_corrupt:  # the decoder has painted over what was lost, and perhaps over a defect
        return Frame(name, error="the frame was damaged on its way")
    arrived, components = time.monotonic(), picture.format.components
    grey, deep = len(components) == 1 and not picture.format.has_palette, components[0].bits > 8
    layout = ("gray16le" if deep else "gray") if grey else "rgb24"
    return Frame(
        name, np.rot90(picture.to_ndarray(format=layout), round(picture.rotation / 90)).copy(), arrived=arrived
    )
