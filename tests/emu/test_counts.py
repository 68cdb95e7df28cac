"""What projection.py counts and assumes, on a narrow model."""

import projection
import pytest

WIDTH, TOKENS = 64, 64


@pytest.fixture
def count_step(emulated, monkeypatch):
    narrow = {"WIDTH": WIDTH, "HEADS": 1, "LAYER_WEIGHTS": 12 * WIDTH**2, "LAYER_VECTORS": 13 * WIDTH}
    for name, value in narrow.items():
        monkeypatch.setattr(projection, name, value)

    def count(layers, tokens, read, **variables):
        once, twice = (projection.count_run(emulated.path, layers, [tokens], steps, **variables) for steps in (1, 2))
        return read(twice) - read(once)

    return count


def test_a_layer_takes_at_most_30_launches(count_step):
    one, two = (count_step(layers, TOKENS, lambda gpu: gpu["launches"] + gpu["fills"]) for layers in (1, 2))
    assert 12 < two - one <= 30


def test_products_do_the_arithmetic_of_the_model_and_no_more(count_step):
    flops = count_step(2, TOKENS, lambda gpu: gpu["kernels"][projection.PRODUCT]["flops"])
    assert flops == 2 * 6 * TOKENS * projection.LAYER_WEIGHTS


def test_the_projection_sends_what_a_step_sends(count_step):
    sent = count_step(2, 8, lambda gpu: gpu["wire_bytes"], EMU_GPUS=4)
    assert sent == pytest.approx(projection.wire_bytes(4, layers=2, words=7), rel=1e-3)
