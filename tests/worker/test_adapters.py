"""LoRA on the reference runner, against peft."""

import pytest

from mortise_common.errors import StartupError
from mortise_model.adapters import open_adapter
from mortise_proto.v2.worker_pb2 import AdapterSource
from tests.support.adapters import greedy_tokens, save_adapter
from tests.worker.support import END, VOCAB_SIZE, Rig, load, random_tokens, save_tiny_model, transformers_replies

KINDS = [
    {},
    {"target_modules": ["q_proj", "v_proj"], "r": 8, "use_rslora": True},
    {"rank_pattern": {"down_proj": 2}, "alpha_pattern": {r"layers\.1\.self_attn\.o_proj": 40}},
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def model(base):
    return load(base, runner="reference")


def read(model, folder):
    return model.read_adapter(open_adapter(AdapterSource(source=str(folder))))


def test_adapters_and_the_bare_model_share_a_batch_and_no_prefix(base, model, tmp_path):
    prompt, rig = random_tokens(40, seed=0), Rig(model, max_batch_tokens=64, draft_tokens=8)
    peers = [save_adapter(base, tmp_path / str(seed), seed, **kind) for seed, kind in enumerate(KINDS)]
    adapters = [None, *(read(model, tmp_path / str(seed)) for seed in range(len(KINDS)))]
    undefined = list(range(END + 1, VOCAB_SIZE))
    expected = [
        *transformers_replies(base, [prompt], 24, END + 1),
        *(greedy_tokens(peer, prompt, 24, suppress_tokens=undefined) for peer in peers),
    ]

    for cached_pages in (0, 2):
        replies = [rig.submit(prompt, 24, adapter=adapter) for adapter in adapters]
        rig.drain()
        assert [reply.ids for reply in replies] == expected
        assert {reply.last.cached_tokens // 16 for reply in replies} == {cached_pages}
    assert len(set(map(tuple, expected))) == len(adapters) == max(rig.engine.steps_by_size)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "sets use_dora"),
        ({"init_lora_weights": "pissa"}, "changes the base model"),
        ({"target_modules": ["lm_head"]}, "changes base_model.model.lm_head"),
        ({"target_modules": ["embed_tokens"]}, "lora_embedding_A"),
        ({"modules_to_save": ["norm"]}, "norm"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_would_be_applied_only_in_part_is_refused(base, model, tmp_path, settings, cause):
    save_adapter(base, tmp_path, **settings)

    with pytest.raises(StartupError, match=cause):
        read(model, tmp_path)


def test_another_models_adapter_and_a_whole_model_are_refused(base, model, tmp_path):
    save_adapter(save_tiny_model(tmp_path / "wider", intermediate_size=48), tmp_path / "adapter")

    with pytest.raises(StartupError, match=r"does not fit this model.*wider"):
        read(model, tmp_path / "adapter")
    with pytest.raises(StartupError, match="has no adapter_config"):
        read(model, base)
