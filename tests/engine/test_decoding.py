import random

import pytest

from llamake.errors import LlamakeError
from llamake.runtime import decoding
from llamake.runtime.decoding import generate_tokens
from llamake.runtime.drafting import MAX_DRAFT, Drafter
from llamake.runtime.sampling import Sampler
from tests.engine.models import load, random_ids

PROMPT = random_ids(12)


def generate(core, max_tokens, temperature=0, stop_ids=(), speculate=True, prompt=PROMPT):
    sampler = Sampler(temperature, 0.9, seed=3)
    return generate_tokens(core, prompt, sampler, max_tokens, stop_ids, speculate)


@pytest.fixture
def guess_from(monkeypatch):
    """Makes the drafter guess a given continuation, with mistakes. Returns the drafts' log."""

    def install(answer):
        drafts, chance = [], random.Random(0)

        class Cheat(Drafter):
            def draft(self, limit):
                done = len(self._text) - len(PROMPT)
                right = answer[done : done + min(limit, chance.randrange(MAX_DRAFT + 1))]
                drafts.append([token if chance.random() < 0.9 else 0 for token in right])
                return drafts[-1]

        monkeypatch.setattr(decoding, "Drafter", Cheat)
        return drafts

    return install


@pytest.mark.parametrize("export", ["q8_0.gguf", "f32.gguf"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_speculation_changes_no_token(model_file, guess_from, export, temperature):
    core = load(model_file("window", export))
    plain = list(generate(core, 300, temperature, speculate=False))
    assert list(generate(core, 300, temperature)) == plain
    drafts = guess_from(plain)
    assert list(generate(core, 300, temperature)) == plain
    assert len(drafts) < 100


def test_limits_hold_in_the_middle_of_a_draft(model_file, guess_from):
    core = load(model_file("short", "q8_0.gguf"))
    plain = list(generate(core, None, 1, speculate=False))
    assert len(PROMPT) + len(plain) == 41
    guess_from(plain)
    for count in range(len(plain) + 3):
        assert list(generate(core, count, 1)) == plain[:count]
    for stop in plain:
        assert list(generate(core, None, 1, {stop})) == plain[: plain.index(stop)]


def test_a_prompt_longer_than_the_context_is_an_error(model_file):
    with pytest.raises(LlamakeError, match=r"41 tokens.*holds 40"):
        next(generate(load(model_file("short", "q8_0.gguf")), 5, prompt=random_ids(41)))


def test_interleaved_generators_do_not_disturb_each_other(model_file):
    core, prompts = load(model_file("llama", "q8_0.gguf")), (PROMPT, random_ids(9, seed=1))
    alone = [list(generate(core, 30, prompt=prompt)) for prompt in prompts]
    together = zip(*(generate(core, 30, prompt=prompt) for prompt in prompts), strict=True)
    assert list(together) == list(zip(*alone, strict=True))


def test_drafts_continue_the_longest_match():
    passage = list(range(100, 140))
    drafter = Drafter([*passage, 119, 7, *passage[:20]])
    assert drafter.draft(3) == [120, 121, 122]
    assert drafter.draft(0) == []
    assert Drafter([1, 2] * 20).draft(3) == [1, 2, 1]


def test_nothing_is_drafted_without_a_good_match():
    assert Drafter([1]).draft(9) == Drafter([1, 2, 3]).draft(9) == Drafter([1, 2, 1]).draft(9) == []


def test_drafts_shrink_when_they_cost_more():
    def length(seconds):
        drafter = Drafter(list(range(50)) * 2)
        drafter.record(0, 1.0)
        for _ in range(3):
            drafter.record(4, seconds)
        return len(drafter.draft(MAX_DRAFT))

    assert length(1.1) > length(2.5) > length(5) == 0


def test_drafting_stops_when_matches_keep_misleading():
    refrain = list(range(20))
    drafter = Drafter([*refrain, 99, *refrain])
    assert drafter.draft(5)
    for verse in range(100, 160):
        for token in (verse, *refrain[:9]):
            drafter.append(token)
    assert drafter.draft(5) == []
