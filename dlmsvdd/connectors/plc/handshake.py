"""The handshake with a PLC, whatever protocol carries it. docs/line.md describes it from the PLC's side."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

BEAT_SECONDS, STALLED_SECONDS = 0.1, 2.0
WORD = 2**16


class Fault(IntEnum):
    NONE = 0
    UNREADABLE = 1
    LATE = 2
    NOT_READY = 3
    UNKNOWN_MODEL = 4


@dataclass(frozen=True)
class Signals:
    """What the PLC sees. It writes the first two."""

    trigger: int = 0
    model: int = 0
    ready: bool = False
    busy: bool = False
    heartbeat: int = 0
    counter: int = 0
    answered: int = 0  # the trigger that the result belongs to
    passed: bool = False
    failed: bool = False
    error: Fault = Fault.NONE
    model_used: int = 0
    score: float = 0.0
    part: int = 0


class Outcome(NamedTuple):
    """What scoring made of a frame."""

    model: int
    normal: bool
    fault: Fault
    score: float
    part: int


@dataclass
class Cycle:
    """A trigger whose frame has not been scored. If it has a `fault`, the PLC has already been told that."""

    number: int
    started: float
    fault: Fault = Fault.NONE


class Handshake:
    """A frame belongs to the oldest trigger that came before it and has none.

    A trigger that has failed waits for its frame for a second `deadline`, and the station is not ready meanwhile.
    Otherwise a late picture would be taken for the next part's. Without `triggered`, every frame's result is shown.
    """

    def __init__(self, models: Collection[int], model: int, deadline: float, triggered: bool) -> None:
        self._models, self._deadline, self.triggered = models, deadline, triggered
        self._signals, self._lock = Signals(model=model), threading.RLock()
        self._cycles: deque[Cycle] = deque()
        self.in_use = False  # whether a trigger has ever come
        self._frameless: list[Cycle] = []
        self._healthy, self._alive, self._beaten = False, 0.0, 0.0
        self.on_trigger: Callable[[], float] = time.monotonic
        self.listeners: list[Callable[[], object]] = []  # are told of a new result

    def read(self) -> Signals:
        with self._lock:
            self._expire()
            running = self._healthy and time.monotonic() - self._alive < STALLED_SECONDS
            ready = running and not self._cycles and self._signals.model in self._models
            return replace(self._signals, ready=ready, busy=any(not each.fault for each in self._cycles))

    def write(self, *, trigger: int | None = None, model: int | None = None) -> None:
        """A trigger is a change to any number but 0. The old result is gone before this returns."""
        with self._lock:
            if model is not None and model != self._signals.model:
                self._signals = replace(self._signals, model=model)
                self._fail_open_cycle(Fault.NOT_READY)
            if trigger is None or trigger == self._signals.trigger:
                return
            self._signals = replace(self._signals, trigger=trigger)
            if not (trigger and self.triggered):
                return
            ready, self.in_use = self.read().ready, True
            self._fail_open_cycle(Fault.NOT_READY)
            cleared = {"answered": 0, "passed": False, "failed": False, "error": Fault.NONE, "score": 0.0, "part": 0}
            self._signals = replace(self._signals, **cleared)  # type: ignore[arg-type]
            self._cycles.append(Cycle(trigger, self.on_trigger()))
            if not ready:
                self._fail_open_cycle(Fault.NOT_READY if self._signals.model in self._models else Fault.UNKNOWN_MODEL)

    def beat(self, healthy: bool) -> list[Cycle]:
        """The scoring loop calls this on each turn. Returns the triggers for which no frame ever came."""
        with self._lock:
            self._healthy, self._alive = healthy, time.monotonic()
            if self._alive - self._beaten >= BEAT_SECONDS:
                self._signals = replace(self._signals, heartbeat=(self._signals.heartbeat + 1) % WORD)
                self._beaten = self._alive
            self._expire()
            frameless, self._frameless = self._frameless, []
            return frameless

    def answer(self, began: float, outcome: Outcome) -> Cycle | None:
        """Show the outcome of a frame, if the PLC waits for it. Returns the trigger that it belongs to."""
        with self._lock:
            self._alive = time.monotonic()
            self._expire()
            cycle = self._cycles.popleft() if self._cycles and self._cycles[0].started <= began else None
            if not self.triggered or (cycle and not cycle.fault):
                self._show(cycle.number if cycle else 0, outcome)
            return cycle

    def _expire(self) -> None:
        now = time.monotonic()
        if self._cycles and now > self._cycles[-1].started + self._deadline:
            self._fail_open_cycle(Fault.LATE)
        while self._cycles and now > self._cycles[0].started + 2 * self._deadline:
            self._frameless.append(self._cycles.popleft())

    def _fail_open_cycle(self, fault: Fault) -> None:
        if self._cycles and not (cycle := self._cycles[-1]).fault:
            cycle.fault = fault
            self._show(cycle.number, Outcome(self._signals.model, False, fault, 0.0, 0))

    def _show(self, trigger: int, outcome: Outcome) -> None:
        passed = outcome.normal and not outcome.fault
        self._signals = replace(
            self._signals,
            counter=(self._signals.counter + 1) % WORD,
            answered=trigger,
            passed=passed,
            failed=not passed,
            error=outcome.fault,
            model_used=outcome.model,
            score=outcome.score,
            part=outcome.part,
        )
        for listener in self.listeners:
            listener()
