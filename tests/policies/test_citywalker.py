import json
import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from sim.scene_fixtures import create_episode, create_random_episodes, run_episode, run_policy

from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ServeConfig
from wandersplat.policies.citywalker.policy import CityWalkerConfig, CityWalkerPolicy
from wandersplat.utils.errors import InputError


class GoalSeekingModel(torch.nn.Module):
    """Predicts waypoints toward the goal row. Like a model from `AutoModel`, it has only `forward`."""

    def __init__(self):
        super().__init__()
        self.images = []
        self.coords = []

    def forward(self, images, coords):
        self.images.append(images)
        self.coords.append(coords)
        goal_directions = torch.nn.functional.normalize(coords[:, 5:], dim=-1)
        return (goal_directions * torch.arange(1, 6)[:, None],)


@pytest.mark.parametrize("goal_m", [(5, 8), (5, 2), (2, 5), (8, 5)], ids=["left", "right", "rear", "ahead"])
def test_waypoints_toward_the_goal_row_reach_the_goal(goal_m):
    policy = CityWalkerPolicy(GoalSeekingModel(), device="cpu")
    record = run_episode(policy, create_episode((5, 5), goal_m, radius_m=0.3), query_every_n=5)
    assert record.termination == "goal_reached"
    assert record.trajectory.num_steps < 100
    lateral_offset_m = goal_m[1] - 5
    if lateral_offset_m:
        assert np.sign(record.trajectory.headings_rad[1]) == np.sign(lateral_offset_m)


@pytest.mark.parametrize(("dt", "query_every_n"), [(0.1, 1), (0.05, 7), (0.25, 3)])
def test_history_has_one_second_intervals_in_right_forward_coordinates(dt, query_every_n):
    model = GoalSeekingModel()
    policy = CityWalkerPolicy(model, CityWalkerConfig(step_scale=2), device="cpu")
    run_episode(
        policy, create_episode((1, 1), (1, 9), heading_deg=90, radius_m=3.2), dt=dt, query_every_n=query_every_n
    )

    np.testing.assert_allclose(model.coords[0][0], [(0, 0)] * 5 + [(0, 5 / 2)], atol=1e-6)
    last_track = model.coords[-1][0, :5]
    np.testing.assert_allclose(last_track, [(0, -0.8 * age_s / 2) for age_s in (4, 3, 2, 1, 0)], atol=1e-5)
    assert torch.atan2(last_track[4, 1], last_track[4, 0]) == 0  # It would be π for -0.
    assert model.images[-1].shape == (1, 5, 3, 18, 32)
    assert model.images[-1].max() <= 1
    assert torch.equal(model.images[0][0, 0], model.images[0][0, 4])

    run_episode(policy, create_episode((5, 5), (5, 2)), max_steps=1)
    np.testing.assert_allclose(model.coords[-1][0, 5], (1.5, 0), atol=1e-6)  # The goal is to the right.


def create_small_model():
    pytest.importorskip("transformers")
    from wandersplat.policies.citywalker.model import CityWalker

    torch.manual_seed(0)
    model = CityWalker(hidden_size=64, backbone_layer_count=1, layer_count=2)
    model.crop = (14, 42)
    model.resize = model.crop
    model.wp_predictor.bias.data[1] = 0.5
    return model


def count_distinct_frames(step_count, query_every_n):
    query_steps = range(0, step_count, query_every_n)
    return len({max(step - 10 * age_s, 0) for step in query_steps for age_s in range(5)})


@pytest.mark.parametrize("query_every_n", [5, 3])
def test_token_cache_encodes_each_frame_once_and_keeps_the_trajectory(query_every_n):
    model = create_small_model()
    encoded_counts = []
    model.obs_encoder.register_forward_hook(lambda _, __, output: encoded_counts.append(len(output.last_hidden_state)))
    positions_m = {}
    for cache_tokens in (False, True):
        encoded_counts.clear()
        policy = CityWalkerPolicy(model, device="cpu", cache_tokens=cache_tokens)
        records = run_policy(
            policy, create_random_episodes(5), num_envs=3, query_every_n=query_every_n, max_steps=60, stuck_steps=99
        )
        positions_m[cache_tokens] = np.concatenate([record.trajectory.positions_m for record in records])
    np.testing.assert_allclose(positions_m[True], positions_m[False], atol=1e-4)
    expected_count = sum(count_distinct_frames(record.trajectory.num_steps, query_every_n) for record in records)
    assert sum(encoded_counts) == expected_count
    assert not policy._token_caches


def test_act_accepts_one_observation_in_dict_form():
    observation = {
        "images": np.zeros((5, 18, 32, 3), np.uint8),
        "session_id": "a",
        "dt": 0.1,
        "frame_steps": np.zeros(5, int),
        "track_body": np.zeros((5, 2)),
        "goal_body": np.array([2.0, 2.0]),
    }
    action = CityWalkerPolicy(GoalSeekingModel(), device="cpu").act(observation)
    assert (action.vx, action.vy, action.yaw_rate) == pytest.approx((math.sqrt(0.5), 0, math.pi / 4))


def list_published_shapes():
    """Return the shape of each tensor of `ai4ce/citywalker`, by key."""
    shapes = {
        "mean": (1, 3, 1, 1),
        "std": (1, 3, 1, 1),
        "cord_embedding.freq_bands": (6,),
        "predictor.positional_encoding.pos_enc": (1, 6, 768),
        "obs_encoder.embeddings.cls_token": (1, 1, 768),
        "obs_encoder.embeddings.mask_token": (1, 768),
        "obs_encoder.embeddings.position_embeddings": (1, 1370, 768),
    }

    def add_weight_and_bias(module_name, *weight_shape):
        shapes[f"{module_name}.weight"] = weight_shape
        shapes[f"{module_name}.bias"] = weight_shape[:1]

    add_weight_and_bias("compress_goal_enc", 768, 156)
    add_weight_and_bias("wp_predictor", 10, 32)
    add_weight_and_bias("arrive_predictor", 1, 32)
    for index, (input_size, output_size) in enumerate(pairwise((4608, 256, 128, 64, 32))):
        add_weight_and_bias(f"predictor_mlp.{2 * index}", output_size, input_size)
    for layer in ["predictor.sa_layer", *(f"predictor.sa_decoder.layers.{index}" for index in range(16))]:
        shapes[f"{layer}.self_attn.in_proj_weight"] = (2304, 768)
        shapes[f"{layer}.self_attn.in_proj_bias"] = (2304,)
        add_weight_and_bias(f"{layer}.self_attn.out_proj", 768, 768)
        add_weight_and_bias(f"{layer}.linear1", 3072, 768)
        add_weight_and_bias(f"{layer}.linear2", 768, 3072)
        add_weight_and_bias(f"{layer}.norm1", 768)
        add_weight_and_bias(f"{layer}.norm2", 768)

    add_weight_and_bias("obs_encoder.embeddings.patch_embeddings.projection", 768, 3, 14, 14)
    add_weight_and_bias("obs_encoder.layernorm", 768)
    for layer in (f"obs_encoder.encoder.layer.{index}" for index in range(12)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_weight_and_bias(f"{layer}.attention.{name}", 768, 768)
        add_weight_and_bias(f"{layer}.mlp.fc1", 3072, 768)
        add_weight_and_bias(f"{layer}.mlp.fc2", 768, 3072)
        for number in (1, 2):
            add_weight_and_bias(f"{layer}.norm{number}", 768)
            shapes[f"{layer}.layer_scale{number}.lambda1"] = (768,)
    return shapes


def test_checkpoint_with_published_shapes_loads_strictly_and_runs(tmp_path):
    pytest.importorskip("transformers")
    from safetensors.torch import save_file

    def create_policy(*overrides):
        checkpoint_override = f"policy.model.pretrained_model_name_or_path={tmp_path}"
        all_overrides = ["policy=citywalker", "env.device=cpu", checkpoint_override, *overrides]
        return resolve_config(ServeConfig, all_overrides).get_policy()()

    shapes = list_published_shapes()
    state_dict = {key: torch.full(shape, 0.01, dtype=torch.float16) for key, shape in shapes.items()}
    save_file(state_dict, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"crop": [400, 400], "resize": [28, 28]}))

    model = create_policy()._model
    assert {key: tuple(value.shape) for key, value in model.state_dict().items()} == shapes
    assert model.crop == (350, 630)
    assert sum(parameter.numel() for parameter in model.parameters()) == 208_418_379
    assert run_episode(create_policy("policy.model.crop=config"), max_steps=2).termination == "frame_cap"

    del state_dict["predictor.sa_layer.norm1.bias"]
    save_file(state_dict, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"sa_layer\.norm1\.bias"):
        create_policy()


def test_encoder_with_real_dinov2_weights_matches_transformers():
    transformers = pytest.importorskip("transformers")
    from huggingface_hub import try_to_load_from_cache
    from safetensors.torch import load_file

    from wandersplat.policies.citywalker.model import CityWalker

    weights_path = try_to_load_from_cache("facebook/dinov2-base", "model.safetensors")
    if not isinstance(weights_path, str):
        pytest.skip("facebook/dinov2-base has not been downloaded")
    model = CityWalker(layer_count=1).eval()
    state_dict = {f"obs_encoder.{key}": value for key, value in load_file(weights_path).items()}
    load_result = model.load_state_dict(state_dict, strict=False)
    assert not load_result.unexpected_keys
    assert not [key for key in load_result.missing_keys if "obs_encoder" in key]

    reference_model = transformers.AutoModel.from_pretrained("facebook/dinov2-base", local_files_only=True)
    image = torch.rand(1, 3, 360, 640, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        cropped_image = ((image - model.mean) / model.std)[..., 5:355, 5:635]
        expected_token = reference_model(pixel_values=cropped_image).pooler_output
        torch.testing.assert_close(model.encode(image), expected_token, atol=1e-4, rtol=1e-4)
