from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from mmx.engine.sampler import EpochSampler, SeededBatches

label_lists = st.lists(st.integers(0, 3), min_size=1, max_size=60)


@given(label_lists, st.integers(1, 20))
def test_an_epoch_holds_each_image_once_in_even_batches(labels, size):
    batches = list(SeededBatches(EpochSampler(SimpleNamespace(labels=labels), seed=0), size, seed=0))
    assert sorted(draw.image for batch in batches for draw in batch) == list(range(len(labels)))
    assert max(map(len, batches)) <= min(size, min(map(len, batches)) + 1)


@given(label_lists, st.integers(1, 20), st.integers(2, 20))
def test_parts_make_whole_steps(labels, size, at_once):
    batches = SeededBatches(EpochSampler(SimpleNamespace(labels=labels), seed=0), size, 0, at_once)
    sizes = [len(batch) for batch in batches]
    assert sum(sizes) == len(labels) and 1 <= min(sizes) <= max(sizes) <= at_once and len(sizes) % batches.parts == 0
    assert max(sum(sizes[start : start + batches.parts]) for start in range(0, len(sizes), batches.parts)) <= size


@given(label_lists)
def test_full_balance_draws_every_class_equally_often(labels):
    drawn = Counter(labels[index] for index in EpochSampler(SimpleNamespace(labels=labels), seed=0, balance=1))
    assert drawn.keys() == set(labels) and len(set(drawn.values())) == 1


def test_an_epoch_depends_on_seed_and_epoch_alone():
    def draws(seed, epochs):
        batches = SeededBatches(EpochSampler(SimpleNamespace(labels=[0, 1] * 20), seed), 8, seed)
        return [batches.set_epoch(epoch) or list(batches) for epoch in epochs]

    assert draws(0, [0, 1, 2])[2] == draws(0, [2])[0]
    assert draws(0, [1]) != draws(0, [2]) != draws(1, [2])
