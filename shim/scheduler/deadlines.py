"""The deadlines of all that the extender waits for. Tests give it a clock of their own."""

from collections.abc import Callable, Hashable

Action = Callable[[], None]


class Deadlines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._due: dict[Hashable, tuple[float, Action]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._due

    def set(self, key: Hashable, seconds: float, action: Action) -> None:
        self._due[key] = self._clock() + seconds, action

    def clear(self, key: Hashable) -> None:
        self._due.pop(key, None)

    def enforce(self) -> None:
        """Take the action of each deadline that has passed. An action may set and clear others."""
        now = self._clock()
        for key, due in [(key, due) for key, due in self._due.items() if due[0] <= now]:
            if self._due.get(key) is due:
                del self._due[key]
                due[1]()
