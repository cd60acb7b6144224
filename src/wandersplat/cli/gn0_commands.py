"""`evaluate`, `collect` and `render`, which take GN0's flags. Each flag sets one config key, and None means unset."""

from pathlib import Path
from typing import Annotated

import typer

from wandersplat.utils.errors import InputError

app = typer.Typer()

DEFAULT_EXPERIMENT = "configs/gn_bench/interiorgs/test_seen.yaml"
GN_BENCH_DIRECTORY = "data/datasets/GN_Matrix"
OTHER_DATA_KEYS = ("env.scene", "env.usd_path", "env.episodes_json", "dataset.episodes")
DEFAULT_SERVER_PORT = 8000
GN0_STALL_RECOVERY_COUNT = 2

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)]
Episodes = Annotated[
    str | None,
    typer.Option(metavar="IDS|failed", help="Run only these episodes, in a new directory if this one holds a run."),
]
Experiment = Annotated[
    str | None, typer.Option(help="GN0's experiment YAML. [default: test_seen, unless the overrides name other data]")
]
ResultDirectory = Annotated[str | None, typer.Option(help="The run directory. The same command resumes it.")]
StartIndex = Annotated[int | None, typer.Option(help="Index of the first episode. [default: 0]")]
EndIndex = Annotated[int | None, typer.Option(help="Exclusive end index; -1 selects all. [default: -1]")]
GpuCount = Annotated[int | None, typer.Option(help="GPUs to use, or workers where there is no GPU. [default: 1]")]
ProcessCount = Annotated[int | None, typer.Option(help="Workers on each GPU. [default: 1]")]
ShardIndex = Annotated[int | None, typer.Option(help="Index of the shard to run. [default: 0]")]
ShardCount = Annotated[int | None, typer.Option(help="Number of shards. [default: 1]")]
RayAddress = Annotated[str | None, typer.Option(help="Start the workers on this Ray cluster.")]


@app.command("collect", help="Run a policy, and save each state with the expert's label.")
@app.command()
def evaluate(
    context: typer.Context,
    overrides: Overrides = None,
    exp_config: Experiment = None,
    result_dir: ResultDirectory = None,
    policy: Annotated[str | None, typer.Option(help="A policy's name. The default is a policy server.")] = None,
    policy_tag: Annotated[str | None, typer.Option(help="Identifies weights that a server's handshake omits.")] = None,
    model_path: Annotated[str | None, typer.Option(help="A GN-BAE checkpoint. It implies --policy bae.")] = None,
    prompt_type: Annotated[str | None, typer.Option(help="V1, V2 or V3. [default: V1, as in GN0]")] = None,
    prompt_file: Annotated[str | None, typer.Option(help="GN0's prompts.py, or a text file.")] = None,
    start_idx: StartIndex = None,
    end_idx: EndIndex = None,
    episodes: Episodes = None,
    subset: Annotated[int | None, typer.Option(help="Run this many episodes, sampled with --subset-seed.")] = None,
    subset_seed: int | None = None,
    instruction_column: Annotated[str | None, typer.Option(help="[default: grounded_instruction]")] = None,
    num_gpus: GpuCount = None,
    procs_per_gpu: ProcessCount = None,
    split_id: ShardIndex = None,
    split_num: ShardCount = None,
    ray_address: RayAddress = None,
    save_media: Annotated[str | None, typer.Option(help="none, images or video.")] = None,
    video_fps: Annotated[float | None, typer.Option("--video-fps", "--remote-video-fps")] = None,
    video_codec: Annotated[str | None, typer.Option("--video-codec", "--remote-video-codec")] = None,
    stall_patience: Annotated[int | None, typer.Option(help="Stalled steps that do not end an episode.")] = None,
    enable_stall_recovery: Annotated[bool, typer.Option("--enable-stall-recovery")] = False,
    max_actions_per_query: int | None = None,
    action_format: Annotated[str | None, typer.Option(help="auto, discrete or nav_delta.")] = None,
    server_host: str | None = None,
    server_port: Annotated[int | None, typer.Option(help="Worker k uses this port plus k. [default: 8000]")] = None,
    server_ports: Annotated[str | None, typer.Option(help="Ports to use concurrently, such as 8000,8001.")] = None,
    remote_request_timeout: float | None = None,
    remote_connect_timeout: float | None = None,
    remote_metadata_timeout: float | None = None,
    remote_send_state: Annotated[bool | None, typer.Option("--remote-send-state")] = None,
    remote_stop_eps: float | None = None,
    remote_min_chunk_translation: float | None = None,
    remote_translation_frame: Annotated[str | None, typer.Option(help="chunk_start or current.")] = None,
    remote_max_translation: float | None = None,
    remote_max_yaw: float | None = None,
    wam_trace_mode: Annotated[str, typer.Option(help="Only none is supported.")] = "none",
    wam_rollout_base_seed: Annotated[int, typer.Option(help="Only 0 is supported.")] = 0,
    dagger: Annotated[bool | None, typer.Option("--dagger", help="Also save each state with its expert label.")] = None,
    dagger_format: Annotated[str | None, typer.Option(help="samples, lerobot (GN0's v2.0) or lerobot_v3.")] = None,
    dagger_output_root: str | None = None,
    dagger_teacher_share: Annotated[float | None, typer.Option(help="Fraction of queries for the expert.")] = None,
    dagger_future_actions: int | None = None,
    dagger_history_sampling: Annotated[str | None, typer.Option(help="uniform or recent.")] = None,
    dagger_history_end: Annotated[str | None, typer.Option(help="current or previous.")] = None,
    dagger_stop_radius: float | None = None,
    dagger_rescue_horizon: int | None = None,
    dagger_stop_override: Annotated[
        bool | None, typer.Option("--dagger-stop-override/--no-dagger-stop-override")
    ] = None,
    dagger_stuck_rescue: Annotated[bool | None, typer.Option("--dagger-stuck-rescue/--no-dagger-stuck-rescue")] = None,
    show_settings: Annotated[bool, typer.Option("--show-settings", help="Print the config, and exit.")] = False,
) -> None:
    """Score a policy, or a policy server, on GN-Bench. Overrides of `benchmark` may follow the flags."""
    from wandersplat.cli.evaluation import run_evaluation_command

    if wam_trace_mode != "none":
        raise InputError(f"--wam-trace-mode is {wam_trace_mode!r}, but WAM traces are not supported. Set it to none.")
    if wam_rollout_base_seed != 0:
        raise InputError(
            f"--wam-rollout-base-seed is {wam_rollout_base_seed}, but WAM traces are not supported. Set it to 0."
        )
    if server_ports and server_port not in (None, DEFAULT_SERVER_PORT):
        raise InputError("--server-port has no effect with --server-ports. Remove one of them.")
    default_policy = "bae" if model_path or prompt_type or prompt_file else "remote"
    flags = {
        "exp_config": exp_config or _select_default_experiment(overrides or []),
        "policy": policy or default_policy,
        "policy_tag": policy_tag,
        "policy.model": model_path,
        "policy.prompt_type": prompt_type,
        "policy.prompt_file": prompt_file,
        "policy.max_actions_per_query": max_actions_per_query,
        "policy.action_format": action_format,
        "policy.host": server_host,
        "policy.port": server_port,
        "policy.ports": _parse_ports(server_ports) if server_ports else None,
        "policy.request_timeout": remote_request_timeout,
        "policy.connect_timeout": remote_connect_timeout,
        "policy.metadata_timeout": remote_metadata_timeout,
        "policy.send_state": remote_send_state,
        "policy.stop_eps": remote_stop_eps,
        "policy.min_chunk_translation": remote_min_chunk_translation,
        "policy.translation_frame": remote_translation_frame,
        "policy.max_translation": remote_max_translation,
        "policy.max_yaw": remote_max_yaw,
        "dataset.start_idx": start_idx,
        "dataset.end_idx": end_idx,
        "dataset.subset": subset,
        "dataset.subset_seed": subset_seed,
        "dataset.instruction_column": instruction_column,
        # GN0 ends an episode once the count exceeds its limit, and we do once the count reaches ours.
        "env.stuck_steps": None if stall_patience is None else stall_patience + 1,
        "env.stall_recoveries": GN0_STALL_RECOVERY_COUNT if enable_stall_recovery else None,
        "runner.num_gpus": num_gpus,
        "runner.procs_per_gpu": procs_per_gpu,
        "runner.split_id": split_id,
        "runner.split_num": split_num,
        "runner.ray_address": ray_address,
        "output.dir": result_dir,
        "output.save_media": save_media,
        "output.video_fps": video_fps,
        "output.video_codec": video_codec,
        "dagger.enabled": True if context.info_name == "collect" else dagger,
        "dagger.format": dagger_format,
        "dagger.output_root": dagger_output_root,
        "dagger.teacher_share": dagger_teacher_share,
        "dagger.future_actions": dagger_future_actions,
        "dagger.history_sampling": dagger_history_sampling,
        "dagger.history_end": dagger_history_end,
        "dagger.stop_radius": dagger_stop_radius,
        "dagger.rescue_horizon": dagger_rescue_horizon,
        "dagger.stop_override": dagger_stop_override,
        "dagger.stuck_rescue": dagger_stuck_rescue,
    }
    raise typer.Exit(run_evaluation_command(overrides or [], flags, episodes=episodes, show_settings=show_settings))


@app.command()
def render(
    overrides: Overrides = None,
    exp_config: Experiment = None,
    result_dir: ResultDirectory = None,
    start_idx: StartIndex = None,
    end_idx: EndIndex = None,
    num_gpus: GpuCount = None,
    procs_per_gpu: ProcessCount = None,
    split_id: ShardIndex = None,
    split_num: ShardCount = None,
    ray_address: RayAddress = None,
) -> None:
    """Render each episode's reference path to SCENE/TRAJECTORY.mp4, with its camera poses."""
    from wandersplat.cli.evaluation import run_render_command

    flags = {
        "exp_config": exp_config or _select_default_experiment(overrides or []),
        "dataset.start_idx": start_idx,
        "dataset.end_idx": end_idx,
        "runner.num_gpus": num_gpus,
        "runner.procs_per_gpu": procs_per_gpu,
        "runner.split_id": split_id,
        "runner.split_num": split_num,
        "runner.ray_address": ray_address,
        "output.dir": result_dir,
    }
    raise typer.Exit(run_render_command(overrides or [], flags))


def _select_default_experiment(overrides: list[str]) -> str | None:
    """Return GN0's default experiment, unless the overrides select a dataset other than GN-Bench."""
    values = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    if values.keys() & OTHER_DATA_KEYS or values.get("dataset.type", "gn_matrix") != "gn_matrix":
        return None
    has_gn_bench = "dataset.split" in values or Path(GN_BENCH_DIRECTORY).exists() or Path(DEFAULT_EXPERIMENT).exists()
    return None if values.keys() & {"scene_id", "scene_list"} and not has_gn_bench else DEFAULT_EXPERIMENT


def _parse_ports(text: str) -> list[int]:
    """Parse ports that are separated by commas or spaces."""
    try:
        return [int(port) for port in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--server-ports is {text!r}, expected integers such as 8000,8001.") from None
