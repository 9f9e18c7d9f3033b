"""Reports the progress of a long run on standard error."""

import datetime
import sys
from typing import Any

from prl_jax.core.learner import Learner
from prl_jax.runner.jobs import Job

_MIN_MEASURED_SECONDS = 2.0
"""The playing time after which the speed estimate is reliable enough to print."""

_LONG_RUN_SECONDS = 20.0
"""A run that is expected to take longer prints its speed, even without a terminal."""

_SLOW_ROUNDS_PER_SECOND = 10_000
"""Below this speed, a long run also prints `Learner.advice_when_slow`."""


class ProgressReporter:
    """Shows a progress bar on a terminal. Elsewhere, prints the speed of a long run once.

    Args:
        jobs: all jobs of the run.
        is_enabled: whether to write anything.
    """

    def __init__(self, jobs: list[Job], is_enabled: bool) -> None:
        self._jobs, self._is_enabled = jobs, is_enabled and sys.stderr is not None
        sizes = [job.task.num_seeds * (job.task.source.num_rounds or 0) for job in jobs]
        self._total_rounds = sum(sizes) if all(sizes) else None
        self._initial_rounds = self._count_rounds_played()
        self._printed_topics: set[str] = set()
        self._bar: Any = None
        if self._is_enabled and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._total_rounds,
                initial=self._initial_rounds,
                unit=" rounds",
                unit_scale=True,
                miniters=1,
                delay=1,
                leave=False,
            )

    def update(self, job: Job) -> None:
        """Updates the report after `job` has played a chunk."""
        if not self._is_enabled:
            return
        rounds_played, speed = self._count_rounds_played(), job.rounds_per_second
        if self._bar is not None:
            self._bar.update(rounds_played - self._bar.n)
        elapsed = sum(other.elapsed_seconds for other in self._jobs)
        if job.elapsed_seconds < _MIN_MEASURED_SECONDS:
            # A job's first chunks are so short that the overhead of a call dominates them.
            speed = (rounds_played - self._initial_rounds) / elapsed
        remaining = (self._total_rounds - rounds_played) / speed if self._total_rounds else 0
        if elapsed < _MIN_MEASURED_SECONDS or elapsed + remaining < _LONG_RUN_SECONDS:
            return
        if self._bar is None:
            message = f"playing {speed:,.{2 if speed < 10 else 0}f} rounds a second"
            if self._total_rounds:
                message += f", with about {datetime.timedelta(seconds=round(remaining))} to go"
            self._print_once("speed", message)
        learner = job.task.config.learner
        advice = learner.advice_when_slow if isinstance(learner, Learner) else None
        if advice and speed < _SLOW_ROUNDS_PER_SECOND:
            self._print_once(advice, advice)

    def close(self) -> None:
        """Removes the progress bar."""
        if self._bar is not None:
            self._bar.close()

    def _count_rounds_played(self) -> int:
        return sum(job.rounds_played for job in self._jobs)

    def _print_once(self, topic: str, message: str) -> None:
        if topic not in self._printed_topics:
            self._printed_topics.add(topic)
            write = print if self._bar is None else self._bar.write
            write(f"prl_jax: {message}", file=sys.stderr)
