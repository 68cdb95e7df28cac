"""Model folders as they are published, and the folder that a run leaves."""

import json

import numpy as np
import pytest
from model_files import (
    FAMILIES,
    MODELS,
    QUESTIONS,
    SHORT_WINDOWS,
    copy_model,
    logged_steps,
    read_config,
    read_weights,
    split_safetensors,
    starting_weights,
    write_weights,
)

pytestmark = pytest.mark.asan


@pytest.fixture
def exported(squadtrain, tmp_path):
    """The folder of a run that changes no weight: the first step of a warm-up has a rate of zero."""

    def export(model, *arguments, name="run"):
        unchanged = ["--max-steps", 1, "--warmup-steps", 1, "--batch-size", 1, *SHORT_WINDOWS]
        squadtrain("--model", model, "--train-file", QUESTIONS, "--output-dir", name, *unchanged, *arguments)
        return tmp_path / name

    return export


def assert_same_weights(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, values in expected.items():
        assert np.array_equal(actual[name], values), name


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_keeps_names_and_values_and_loads_again(exported, family):
    first = exported(MODELS / family)
    assert_same_weights(read_weights(first), read_weights(MODELS / family))
    config, original = read_config(first), read_config(MODELS / family)
    assert (config["model_type"], config["architectures"]) == (family, original["architectures"])
    assert config["dtype"] == "float32"

    second = exported(first, name="second")
    for name in ["model.safetensors", "config.json"]:
        assert (second / name).read_bytes() == (first / name).read_bytes()


def test_the_file_is_as_strict_readers_need_it(exported):
    path = exported(MODELS / "bert") / "model.safetensors"
    header, data = split_safetensors(path)
    assert header.pop("__metadata__") == {"format": "pt"}
    assert (path.stat().st_size - len(data)) % 8 == 0
    begins, ends = zip(*sorted(entry["data_offsets"] for entry in header.values()), strict=True)
    assert (*begins, len(data)) == (0, *ends)


RENAMINGS = {
    "no prefix": lambda name: name.removeprefix("bert."),
    "gamma and beta": lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
    "DistributedDataParallel": lambda name: "module." + name,
    "torch.compile": lambda name: "_orig_mod." + name,
}


@pytest.mark.parametrize("renaming", RENAMINGS)
def test_other_spellings_and_extra_tensors(exported, tmp_path, renaming):
    model, weights = copy_model("bert", tmp_path / "model"), read_weights(MODELS / "bert")
    extras = {"bert.embeddings.position_ids": np.arange(512)[None], "cls.predictions.bias": np.full(3, np.nan)}
    renamed = {RENAMINGS[renaming](name): values for name, values in {**extras, **weights}.items()}
    write_weights(model / "model.safetensors", renamed)
    assert_same_weights(read_weights(exported(model)), weights)


def test_shards(exported, tmp_path):
    model, weights = copy_model("bert", tmp_path / "model"), read_weights(MODELS / "bert")
    (model / "model.safetensors").unlink()
    homes = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(weights)}
    for shard in set(homes.values()):
        write_weights(model / shard, {name: weights[name] for name in weights if homes[name] == shard})
    (model / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    assert_same_weights(read_weights(exported(model)), weights)


def test_a_missing_span_head_comes_from_the_seed(exported, tmp_path):
    model = copy_model("bert", tmp_path / "model")
    encoder = {name: values for name, values in read_weights(model).items() if name.startswith("bert.")}
    write_weights(model / "model.safetensors", encoder)
    runs = [read_weights(exported(model, "--seed", seed, name=f"run{i}")) for i, seed in enumerate([1, 1, 2])]
    first, again, other = (weights.pop("qa_outputs.weight") for weights in runs)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert 0.01 < first.std() < 0.03
    assert_same_weights(runs[0], {**encoder, "qa_outputs.bias": np.zeros(2)})


@pytest.mark.parametrize("layers", [1, 2])
def test_layers_are_renumbered(exported, layers):
    output = exported(MODELS / "electra", "--layers", layers)
    assert read_config(output)["num_hidden_layers"] == layers
    assert_same_weights(read_weights(output), starting_weights("electra", layers))


def test_random_init_needs_only_a_config_even_an_old_one(exported, tmp_path):
    model = copy_model("bert", tmp_path / "model", model_type=..., architectures=..., initializer_range=0.05)
    (model / "model.safetensors").unlink()
    output = exported(model, "--random-init")
    weights = read_weights(output)
    assert read_config(output)["model_type"] == "bert"
    assert 0.048 < weights["bert.embeddings.position_embeddings.weight"].std() < 0.052
    assert np.all(weights["bert.embeddings.LayerNorm.weight"] == 1)


def test_sinusoidal_positions_are_only_a_start(exported, tmp_path):
    model = copy_model("distilbert", tmp_path / "model", sinusoidal_pos_embds=True)
    assert_same_weights(read_weights(exported(model)), read_weights(model))
    fresh = read_weights(exported(model, "--random-init", name="fresh"))
    angles = np.outer(np.arange(512), 10000 ** (-np.arange(0, 24, 2) / 24))
    expected = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(512, 24)
    assert np.abs(fresh["distilbert.embeddings.position_embeddings.weight"] - expected).max() < 1e-6


def test_the_config_drops_what_belonged_to_another_task(exported, tmp_path):
    inherited = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}, "num_labels": 1, "torch_dtype": "float16"}
    model = copy_model("bert", tmp_path / "model", architectures=["BertForMaskedLM"], note="kept", **inherited)
    config = read_config(exported(model, "--dropout", 0.3))
    assert not inherited.keys() & config.keys()
    assert config["architectures"] == ["BertForQuestionAnswering"]
    assert (config["note"], config["hidden_dropout_prob"]) == ("kept", 0.1)
    assert config["squadtrain"]["max_seq_length"] == 64


def test_distilbert_takes_berts_names_for_its_sizes(exported, tmp_path):
    """As in transformers, where they win over its own."""
    aliases = {"num_hidden_layers": 2, "hidden_size": 24, "num_attention_heads": 2}
    model = copy_model("distilbert", tmp_path / "model", n_layers=1, dim=..., n_heads=..., **aliases)
    aliased, usual = exported(model, name="aliased"), exported(MODELS / "distilbert", name="usual")
    assert logged_steps(aliased)[0]["loss"] == logged_steps(usual)[0]["loss"]
    assert read_config(aliased) == read_config(usual)


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra"])
def test_encoder_tensors_that_go_unused_are_named(squadtrain, tmp_path, family):
    def warnings(model, *flags):
        common = ["--train-file", QUESTIONS, "--output-dir", "run", "--overwrite", "--max-steps", 1, *SHORT_WINDOWS]
        lines = squadtrain("--model", model, *common, *flags).stderr.splitlines()
        return "".join(line for line in lines if "unused" in line)

    model, weights = copy_model(family, tmp_path / "model"), read_weights(MODELS / family)
    harmless = [f"{family}.pooler.dense.bias", f"{family}.embeddings.position_ids", "cls.predictions.bias"]
    write_weights(model / "model.safetensors", weights | dict.fromkeys(harmless, np.zeros(2)))
    assert not warnings(model) and not warnings(model, "--layers", 1)

    adapter = max(name for name in weights if ".layer.0." in name) + ".lora_A"
    write_weights(model / "model.safetensors", weights | {adapter: np.zeros(2)})
    assert f"1 of its stored tensors unused, such as {adapter}" in warnings(model)
    shallow = copy_model(family, tmp_path / "shallow", num_hidden_layers=1)
    above = sum(".layer." in name and ".layer.0." not in name for name in weights)
    assert f"{above} of its stored tensors" in warnings(shallow)


def test_a_padding_id_that_text_can_give_is_named(squadtrain, tmp_path):
    model = copy_model("roberta", tmp_path / "model", pad_token_id=100, max_position_embeddings=512)
    common = ["--train-file", QUESTIONS, "--max-steps", 1, "--random-init", *SHORT_WINDOWS]
    assert "pad_token_id 100 is" in squadtrain("--model", model, "--output-dir", "odd", *common).stderr
    assert "pad_token_id" not in squadtrain("--model", MODELS / "roberta", "--output-dir", "usual", *common).stderr
