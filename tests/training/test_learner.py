import struct
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import zstandard

from streamer.config import parse_config
from streamer.events.limits import Problem
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.control import Resume
from streamer.training import state
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.golden.make import FOLDER, FOLDERS, copy_state
from tests.learning import FEATURES, block, events, examples, predict, scripted_block, timed_block


def test_blocks_learned_together_give_the_model_and_rejects_of_blocks_learned_singly():
    blocks = [block(4000, seed, 4000 * seed) for seed in range(9)]
    for number in (1, 2, 7):
        made, labels = events(4000, number)
        made[number]["query"] = "w " * 5000
        blocks[number] = replace(blocks[number], examples=examples(made, labels))
    blocks[5] = replace(blocks[5], examples=replace(blocks[5].examples, negatives=0.5))
    numbered = list(enumerate([*blocks, blocks[0].take(np.arange(10))]))

    together, singly = (Trainer(parse_config({"features": FEATURES})) for _ in range(2))
    rejects = learn_blocks(together, numbered)
    assert rejects == [reject for each in numbered for reject in learn_blocks(singly, [each])]
    assert [(offset, reject.offset, reject.problem) for offset, reject in rejects] == [
        (number, 4001 * number, Problem.TOO_MANY_FEATURES) for number in (1, 2, 7)
    ]
    assert fingerprint(together) == fingerprint(singly)
    assert together.journal.passed_over == {"too_many_features": 3, "repeated": 10}


def test_a_resume_is_obeyed_at_its_offset_however_late_a_learner_gets_there():
    blocks = [timed_block(2000, seed, 2000 * seed) for seed in range(3)]
    blocks += [scripted_block(2000, first) for first in range(6000, 12_000, 2000)]
    numbered = list(enumerate(blocks))
    resumes = [Resume(1, "", 2), Resume(2, "", 5)]
    live = Trainer(parse_config({"features": FEATURES}))
    learn_blocks(live, numbered[:2])
    learn_blocks(live, numbered[2:5], resumes[:1])
    assert live.guard.lasting
    learn_blocks(live, [], resumes)
    assert not live.guard.lasting
    learn_blocks(live, numbered[5:], resumes)
    replay = Trainer(live.config)
    learn_blocks(replay, numbered, resumes)
    assert fingerprint(replay) == fingerprint(live)
    assert 3900 < replay.journal.passed_over["scripted"] < 4000


def opened_with(tmp_path, folder, change):
    fields = msgpack.unpackb(zstandard.decompress((folder / "checkpoint-header").read_bytes()))
    change(fields)
    trainer = Trainer(copy_state(tmp_path, folder))
    state.load_header(trainer, state.decode_header(zstandard.compress(msgpack.packb(fields)), "it"))
    return trainer


def test_a_closed_gate_of_format_1_is_let_go(tmp_path):
    trainer = opened_with(tmp_path, FOLDER, lambda fields: fields["journal"]["gate"].update(fault="it rose"))
    assert trainer.guard.alarms == []


@pytest.mark.parametrize("factor", [0.5, 3.0])
def test_a_fall_that_format_2_held_stays_held_at_its_level_and_a_rise_is_let_go(tmp_path, factor):
    def hold(fields):
        fields["guard"]["holds"]["level"] |= {"mode": "held", "since_ms": 5, "factor": factor}
        arrays = fields["guard"]["arrays"]
        # Its twelfth number is the recent click rate.
        arrays["state"] = arrays["state"][:88] + struct.pack("<d", 0.1) + arrays["state"][96:]

    # Format 2's factor is a ratio of click rates: it served a rate of 0.1 as 0.2.
    raised_odds = (0.2 / 0.8) / (0.1 / 0.9) if factor < 1 else 1

    free = opened_with(tmp_path / "free", FOLDERS[1], lambda fields: None)
    held = opened_with(tmp_path / "held", FOLDERS[1], hold)
    again = Trainer(held.config)
    state.load_header(again, state.decode_header(state.encode_header(held), "it"))
    alarms = [Alarm(Cause.CLICK_RATE_FELL, 5, ratio=0.5)] if factor < 1 else []
    for trainer in (held, again):
        assert trainer.guard.lasting == alarms
        odds = [p / (1 - p) for p in (predict(each, [{}])[0] for each in (trainer, free))]
        ftrl, *_, blend = odds[0] / odds[1]
        assert ftrl == pytest.approx(raised_odds)
        # The blend weighs the learners' log-odds, and its weights need not add up to one.
        assert blend == pytest.approx(raised_odds, rel=0.15)
