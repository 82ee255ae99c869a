"""Growing, jittered delays, so that thousands of nodes do not retry in step."""

import random


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = self._ceiling = first
        self._longest = longest

    def next(self, at_least: float = 0.0) -> float:
        delay = at_least + self._ceiling * random.uniform(0.25, 1.0)
        self._ceiling = min(2 * self._ceiling, self._longest)
        return delay

    def reset(self) -> None:
        self._ceiling = self._first
