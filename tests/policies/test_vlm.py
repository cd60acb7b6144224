import sys
from importlib.resources import files

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from policies.tiny_qwen import PROMPTS, save_tiny_qwen
from sim.scene_fixtures import ScriptedPolicy, create_episode, run_episode

from wandersplat.policies.base import Step
from wandersplat.policies.vlm import prompts
from wandersplat.policies.vlm.images import add_position_markers, build_mosaic, build_prompt_image
from wandersplat.policies.vlm.policy import BaePolicy, VlmPolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.utils.errors import InputError

JSON_REPLY = '{"vlnce":"<action><FWD>,<LEFT>,<FWD>,<FWD>,<RIGHT>,<STOP></action>"}'


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = save_tiny_qwen(tmp_path_factory.mktemp("qwen"))
    (directory / "prompts.py").write_text(PROMPTS)
    return directory


def create_bae_policy(model_directory, **settings):
    """The default prompt is V3 here, because it needs no occupancy map."""
    settings = {"max_new_tokens": 12, "prompt_type": "V3"} | settings
    return BaePolicy(str(model_directory), prompt_file=str(model_directory / "prompts.py"), device="cpu", **settings)


def force_output(policy, text):
    """Make the real generation loop produce `text` by raising logits. Returns the list of generated token ids."""
    chat_model = policy._chat_model
    token_ids = chat_model._tokenizer.encode(text)
    generated_ids = []

    def raise_next_logit(module, inputs, logits):
        token_id = token_ids[len(generated_ids) % len(token_ids)]
        logits[..., token_id] += 1e4
        generated_ids.append(token_id)

    chat_model._model.lm_head.register_forward_hook(raise_next_logit)
    return generated_ids


def test_mosaic_holds_the_previous_frames_newest_first_with_black_padding():
    policy = ScriptedPolicy(Step.LEFT, context_size=17, needs_track=True)
    run_episode(policy, width=480, height=360, max_steps=20)
    tiles = [observation["images"][-1, 1::3, 1::3] for observation in policy.observations]
    mosaics = [np.asarray(build_prompt_image("history", observation)) for observation in policy.observations]
    assert not mosaics[0].any()
    assert np.array_equal(mosaics[5][:120, 160:320], tiles[3])
    assert np.array_equal(mosaics[5][120:240, :160], tiles[0])
    assert not mosaics[5][120:, 160:].any()
    assert np.array_equal(mosaics[19][360:, 480:], tiles[3])


def test_mosaic_resizes_frames_of_any_size():
    assert build_mosaic(np.full((1, 36, 64, 3), 9, np.uint8)).sum() == 9 * 120 * 160 * 3


def test_current_position_marker_covers_the_start_marker():
    image = add_position_markers(np.full((20, 30), 255, np.uint8), (10, 5), (13, 5))
    assert image[5, [6, 7, 10, 16]].tolist() == [[255, 255, 255], [0, 255, 0], [255, 0, 0], [255, 0, 0]]
    assert (image == (255, 0, 0)).all(axis=2).sum() == 29


def test_gn0_prompts_are_parsed_without_executing_the_file(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"github\.com/TeleHuman/GN0"):
        prompts.read_gn0_prompt("V3", None)
    (tmp_path / "bae").mkdir()
    (tmp_path / "bae/prompts.py").write_text(PROMPTS)
    assert prompts.format_prompt(prompts.read_gn0_prompt("V1", None), "{x}").endswith('{x}Say {"vlnce": ...}')
    assert prompts.read_gn0_prompt("V2", None) == "<image><image> {INSTRUCTION_TEXT}"
    assert "not GN0's prompt V2" in caplog.text


def test_text_prompt_is_recognised_by_its_digest_despite_line_endings(tmp_path, monkeypatch):
    template = "a\n{INSTRUCTION_TEXT}"
    monkeypatch.setitem(prompts.GN0_DIGESTS, "V3", prompts.compute_template_digest(template))
    path = tmp_path / "prompt.txt"
    path.write_bytes(b"\xef\xbb\xbfa\r\n{INSTRUCTION_TEXT}\r\n")
    assert prompts.read_gn0_prompt("V3", str(path)) == template
    with pytest.raises(InputError, match="--prompt-type V3"):
        prompts.read_gn0_prompt("V1", str(path))


def test_prompt_with_another_field_is_rejected(tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_text("{INSTRUCTION_TEXT.__class__}")
    with pytest.raises(InputError, match="exactly the field"):
        prompts.read_gn0_prompt("V3", str(path))


def test_default_prompt_is_v1(model_directory):
    prompt_path = model_directory / "prompts.py"
    policy = BaePolicy(str(model_directory), prompt_file=str(prompt_path), device="cpu")
    assert policy.identity["prompt"] == prompts.compute_template_digest(prompts.read_prompt(prompt_path, "PROMPT_V1"))
    assert (policy.capabilities.needs_map, policy.capabilities.context_size) == (True, 17)
    packaged_yaml = files("wandersplat.configs") / "benchmark/policy/bae.yaml"
    assert yaml.safe_load(packaged_yaml.read_text())["prompt_type"] == "V1"


def test_left_padded_batch_gives_the_replies_of_single_prompts(model_directory):
    from wandersplat.policies.vlm.chat import ChatPrompt

    chat_model = create_bae_policy(model_directory)._chat_model
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(256, size=(64, 96, 3), dtype=np.uint8)) for _ in range(3)]
    long_text = chat_model.escape_special_tokens("A much longer <|image_pad|> instruction <|im_end|>.")
    chat_prompts = [ChatPrompt(images[:2], "Go."), ChatPrompt(images[1:], long_text)]
    batch_replies = chat_model.generate_replies(chat_prompts, 12)
    assert batch_replies == [chat_model.generate_replies([prompt], 12)[0] for prompt in chat_prompts]
    assert batch_replies[0] != batch_replies[1]


@pytest.mark.parametrize("prefix", ["", "<action>0,0,0,0,0,0</action>"])
def test_generation_stops_after_the_json_object_and_the_raw_reply_is_stored(model_directory, prefix):
    policy = create_bae_policy(model_directory, max_actions_per_query=6, max_new_tokens=512)
    generated_ids = force_output(policy, f"{prefix}{JSON_REPLY} and so on")
    record = run_episode(policy, task="instruction", start_heading="dataset")
    assert record.notes == {"replies": [prefix + JSON_REPLY], "query_steps": [0]}
    assert len(generated_ids) == len(prefix + JSON_REPLY)
    assert (record.termination, record.trajectory.num_steps) == ("stopped", 6)


def test_unparsable_reply_within_the_goal_radius_fails(model_directory):
    record = run_episode(create_bae_policy(model_directory), create_episode((2, 5), (2.2, 5)), task="instruction")
    assert record.termination == "unparsable"
    assert not compute_metrics(record).success
    assert len(record.notes["replies"]) == 1


def test_peft_adapter_changes_the_replies(model_directory, tmp_path):
    peft = pytest.importorskip("peft")
    base_policy = VlmPolicy(str(model_directory), device="cpu")
    base_notes = run_episode(base_policy).notes
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=500)
    peft.get_peft_model(base_policy._chat_model._model, config).save_pretrained(tmp_path)
    assert run_episode(VlmPolicy(str(model_directory), adapter=str(tmp_path), device="cpu")).notes != base_notes


def test_missing_extra_error_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "wandersplat.policies.vlm.chat", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install 'wandersplat\[models\]'"):
        VlmPolicy("any")
