"""The scoring loop: take a frame, score it, answer the PLC, and store the result for the sinks."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from dlmsvdd.connectors.plc.handshake import BEAT_SECONDS, STALLED_SECONDS, Cycle, Fault, Handshake, Outcome
from dlmsvdd.connectors.protocol import Frame, Sink, Source
from dlmsvdd.findings import warning
from dlmsvdd.images.picture import Picture
from dlmsvdd.results import MAX_PART_ID, FrameCounts, FrameResult, Result, StationStatus
from dlmsvdd.station.delivery import Delivery
from dlmsvdd.station.models import Fixed, Followed, Running
from dlmsvdd.station.state import State

log = logging.getLogger(__name__)

RECENT = 200  # frames, whose latency the status gives


class Station:
    """`models` are by the number that a PLC chooses them with. `deadline` is in seconds."""

    def __init__(
        self,
        name: str,
        models: Mapping[int, Fixed | Followed],
        source: Source,
        sinks: Sequence[Sink],
        handshake: Handshake,
        state: State,
        part_id: re.Pattern[str] | None,
        deadline: float,
    ) -> None:
        self._name, self._models, self._source, self._sinks, self._handshake = name, models, source, sinks, handshake
        self._state, self._part_id, self._deadline = state, part_id, deadline
        self.deliveries = [Delivery(sink, state, self.status) for sink in sinks]
        self._counts, self._latencies, self._lock = FrameCounts(), deque[float](maxlen=RECENT), threading.Lock()
        self._last: tuple[FrameResult | None, Picture | None] = None, None
        self._turned: float | None = None  # when the loop last came round, while it runs
        self._chosen, self._logged = handshake.read().model, dict[str, str]()

    def results(self) -> Iterator[FrameResult]:
        try:
            while not self._source.finished:
                self._turned = time.monotonic()
                for cycle in self._handshake.beat(self._source.problem is None):
                    yield self._without_frame(cycle)
                frame = self._source.take(BEAT_SECONDS)
                if (chosen := self._handshake.read().model) != self._chosen:
                    self._chosen = chosen
                    self._state.set("chosen model", str(chosen))
                if frame:
                    yield self._judged(frame)
                self.log_problems()
        finally:
            self._turned = None
            self._handshake.beat(False)

    def status(self) -> tuple[StationStatus, Picture | None]:
        """With the last frame's picture. Any thread may ask."""
        with self._lock:
            (last, picture), latencies, turned = self._last, list(self._latencies), self._turned
            counts = self._counts.model_copy(update={"dropped": self._source.dropped, "gaps": self._source.gaps})
        median, slowest = np.quantile(latencies, [0.5, 0.99]).round(1).tolist() if latencies else (None, None)
        status = StationStatus(
            name=self._name,
            source=self._source.name,
            model=self._running.name,
            version=self._running.version,
            scoring=turned is not None and time.monotonic() - turned < max(STALLED_SECONDS, 2 * (slowest or 0) / 1000),
            problems=self._problems(),
            counts=counts,
            latency_ms=median,
            latency_p99_ms=slowest,
            waiting=sum(map(self._state.waiting, self._sinks)),
            lost=self._state.lost.total(),
            last=last,
        )
        return status, picture

    def log_problems(self) -> None:
        """Each once, and once more when it ends. A problem's cause follows its colon, and may change."""
        now = {problem.partition(": ")[0]: problem for problem in self._problems()}
        for subject, problem in now.items():
            if self._logged.get(subject) != problem:
                log.warning("%s", problem)
        for subject in self._logged.keys() - now.keys():
            log.info("This has ended: %s", subject)
        self._logged = now

    @property
    def _running(self) -> Running:
        return self._models.get(self._chosen, self._models[0]).running

    def _problems(self) -> list[str]:
        found = [each.problem for each in (self._source, *self._models.values(), *self.deliveries)]
        found += [f"The store for {sink} was full, and has lost results or images" for sink in list(self._state.lost)]
        return [each for each in (*found, self._unknown_model()) if each]

    def _unknown_model(self) -> str | None:
        return (
            None if self._chosen in self._models else f"the PLC chose model {self._chosen}, and there is no such recipe"
        )

    def _judged(self, frame: Frame) -> FrameResult:
        running = self._running
        result, part_id = self._scored(frame, running), self._part_of(frame.name)
        late = time.monotonic() - frame.arrived > self._deadline
        fault = Fault.UNREADABLE if result.error else Fault.LATE if late else Fault.NONE
        part = int(part_id) if part_id and re.fullmatch("[0-9]{1,9}", part_id) else 0
        fault = Fault.UNKNOWN_MODEL if self._unknown_model() else fault
        outcome = Outcome(self._chosen, result.verdict == "normal", fault, result.score or 0.0, part)
        cycle = self._handshake.answer(frame.began, outcome)
        refused = cycle.fault if cycle else Fault.NONE
        if self._handshake.triggered and not cycle:
            result.add(warning("no_trigger", "No trigger waited for this frame, so the PLC was not told."))
        elif refused:
            result.add(warning("already_rejected", f"The PLC had been told to reject this part: error {refused}."))
        return self._stored(
            frame,
            running,
            result,
            cycle,
            part_id,
            passed=outcome.normal and not fault and not refused and bool(cycle or not self._handshake.in_use),
            late=late or refused == Fault.LATE,
        )

    def _scored(self, frame: Frame, running: Running) -> Result:
        if frame.picture is None or self._unknown_model():
            result = Result(file=frame.name, error=frame.error or self._unknown_model())
        else:
            try:
                (result,) = running.detector.score([frame.picture], names=[frame.name])
            except Exception as error:  # such as no memory for one large frame. The next may be scored
                log.exception("'%s' could not be scored", frame.name)
                result = Result(file=frame.name, error=f"scoring failed: {str(error) or type(error).__name__}")
        if frame.warnings:
            result.add(*(warning("source_problem", message) for message in frame.warnings))
        return result

    def _without_frame(self, cycle: Cycle) -> FrameResult:
        frame = Frame(f"trigger {cycle.number}", error="no frame was scored for this trigger in time")
        return self._stored(frame, self._running, Result(file=frame.name, error=frame.error), cycle, None, False, True)

    def _stored(
        self,
        frame: Frame,
        running: Running,
        result: Result,
        cycle: Cycle | None,
        part_id: str | None,
        passed: bool,
        late: bool,
    ) -> FrameResult:
        whole = FrameResult(
            **dict(result),
            id=frame.id,
            part_id=part_id,
            time=datetime.now(UTC),
            model=running.name,
            version=running.version,
            latency_ms=round(1000 * (time.monotonic() - (cycle.started if cycle else frame.arrived)), 1),
            passed=passed,
            late=late,
            trigger=cycle.number if cycle else None,
        )
        self._state.add(whole, frame, self._sinks)
        for delivery in self.deliveries:
            delivery.wake()
        with self._lock:
            for name in (whole.verdict or "error", *["late"] * late):
                setattr(self._counts, name, getattr(self._counts, name) + 1)
            self._latencies.extend([] if whole.error else [whole.latency_ms])
            self._last = whole, frame.picture
        return whole

    def _part_of(self, name: str) -> str | None:
        """The pattern's first group in the file's own name, or all that it matches."""
        match = self._part_id.search(Path(name).name) if self._part_id else None
        return (match[min(1, match.re.groups)] or "")[:MAX_PART_ID] or None if match else None
