"""What projection.py counts and assumes, on a narrow model."""

import projection
import pytest

WIDTH, TOKENS = 64, 64


@pytest.fixture
def narrow_program(emulated, monkeypatch):
    narrow = {"WIDTH": WIDTH, "HEADS": 1, "LAYER_WEIGHTS": 12 * WIDTH**2, "LAYER_VECTORS": 13 * WIDTH}
    for name, value in narrow.items():
        monkeypatch.setattr(projection, name, value)
    return emulated.path


@pytest.fixture
def count_step(narrow_program):
    def count(layers, tokens, read, **variables):
        once, twice = (projection.count_run(narrow_program, layers, [tokens], steps, **variables) for steps in (1, 2))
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


@pytest.mark.parametrize("arch", [80, 90])
def test_every_kernel_needs_what_it_fetches_and_has_no_bank_conflicts(narrow_program, arch):
    counts = projection.count_run(narrow_program, 1, [TOKENS], EMU_COUNT_ACCESSES=1, EMU_ARCH=arch)["kernels"]
    assert {"embed", "embed_tables_backward", "attention", "residual_norm", "span_head"} <= counts.keys()
    for name, kernel in counts.items():
        if kernel["fetched_bytes"] > 4096:  # the others move a few scalars
            assert kernel["needed_bytes"] >= 0.9 * kernel["fetched_bytes"], name
        assert kernel["bank_conflicts"] + kernel["matrix_load_conflicts"] == 0, name
