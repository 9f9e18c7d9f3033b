"""Progress reports, with a simulated clock, and the response to Ctrl-C."""

import dataclasses
import os
import re
import signal
import sys
import threading
import types

import jax
import pytest

import prl_jax as prl
from prl_jax.runner import jobs, sharding
from prl_jax.runner.tuning import ChunkSizeTuner
from tests.helpers import make_keys
from tests.runner.fakes import STREAM, RandomThreshold, expect_interruption


@prl.pytree
class AdvisingLearner(RandomThreshold):
    advice_when_slow = "use a smaller plan"


@pytest.fixture
def clock(monkeypatch):
    """Simulates two cores on which each round of each seed takes `clock.round_seconds`."""
    clock = types.SimpleNamespace(now=0.0, call_seconds=0.0, round_seconds=None, rounds=0)
    run_program, start_compiling = sharding.BatchLayout.run_program, jobs.Job.start_compiling

    def run_and_advance_clock(layout, program, shared, shards, num_seeds):
        if isinstance(shared, tuple):  # The program that plays a chunk also receives its length.
            count = int(shared[1])
            clock.rounds += count * num_seeds
            clock.now += clock.call_seconds
            clock.now += count * layout.count_blocks_per_thread(num_seeds) * clock.round_seconds
        return run_program(layout, program, shared, shards, num_seeds)

    def start_with_new_tuner(job, *args):
        start_compiling(job, *args)
        job.tuner = ChunkSizeTuner()

    monkeypatch.setattr(sharding, "count_cores", lambda: 2)
    monkeypatch.setattr(sharding.BatchLayout, "run_program", run_and_advance_clock)
    monkeypatch.setattr(jobs.Job, "start_compiling", start_with_new_tuner)
    monkeypatch.setattr(jobs, "perf_counter", lambda: clock.now)
    monkeypatch.setattr("tqdm.std.time", lambda: clock.now)
    return clock


def test_slow_sweep_reports_speed_and_advice_after_few_rounds(clock, capsys):
    clock.round_seconds = 0.25
    with expect_interruption(after_chunks=5):
        prl.sweep(make_keys(1024), AdvisingLearner(), STREAM)
    assert clock.rounds <= 2 * 20
    speed, advice = capsys.readouterr().err.splitlines()
    # 1024 · 500 rounds take 17:46:40 at this speed, and 2 to 3 seconds of that have elapsed.
    assert re.fullmatch(r"prl_jax: playing 8.00 rounds a second, with about 17:46:3. to go", speed)
    assert advice == "prl_jax: use a smaller plan"


def test_short_grid_is_not_extrapolated_from_first_chunk_of_a_cell(clock, capsys):
    clock.call_seconds, clock.round_seconds = 0.1, 0.003  # Each cell takes about 2 seconds.
    prl.sweep(make_keys(2), [AdvisingLearner(stride=stride) for stride in (3, 5, 7)], STREAM)
    assert 4 < clock.now < 10
    assert capsys.readouterr().err == ""


def test_short_game_shows_remaining_time_only_on_terminal(clock, monkeypatch, capsys, key):
    clock.round_seconds = 0.01
    prl.play(key, AdvisingLearner(), STREAM)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    prl.play(key, AdvisingLearner(), STREAM)
    assert re.search(r"%\|.*<00:0", capsys.readouterr().err)


def test_sigint_does_not_wait_for_running_round(key):
    is_interrupted, has_round_ended = threading.Event(), threading.Event()

    def block_until_interrupted(count):
        if not is_interrupted.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            is_interrupted.wait(timeout=120)  # The timeout expires only if the test fails.
            has_round_ended.set()
        return count

    @prl.pytree
    class BlockingLearner(RandomThreshold):
        def _update(self, state, x, y, weight):
            count = jax.pure_callback(block_until_interrupted, state.count, state.count)
            return dataclasses.replace(state, count=count)

    with pytest.raises(KeyboardInterrupt):
        prl.play(key, BlockingLearner(), STREAM, num_rounds=1)
    assert not has_round_ended.is_set()
    is_interrupted.set()
