"""Policies that prompt a vision-language model and execute the actions in its reply."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wandersplat.policies.base import Observation, Policy, PolicyCapabilities, Reply, Step, Unparsable
from wandersplat.policies.vlm import prompts
from wandersplat.policies.vlm.images import HISTORY_FRAME_COUNT, build_prompt_image
from wandersplat.policies.vlm.output_parser import (
    BAE_ACTION_COUNT,
    CLOSING_TAG,
    is_bae_output_final,
    parse_action_word,
    parse_bae_output,
)
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.policies.vlm.chat import ChatModel

PROMPT_IMAGES = {
    "V1": ("current", "history", "top_view", "occupancy"),
    "V2": ("top_view", "occupancy"),
    "V3": ("current", "history"),
}


class ChatPolicy(Policy):
    """Sends one prompt per query, and stores each episode's raw replies in its notes.

    Args:
        chat_model: The model.
        template: Prompt template with the field `INSTRUCTION_TEXT`.
        image_names: The prompt's images, in order. See `build_prompt_image`.
        parse_output: Returns the actions in a reply, or None if it is unparsable.
        max_actions_per_query: Number of parsed actions to execute.
        max_new_tokens: Maximum length of a reply.
        is_output_final: Returns whether a partial reply already determines the actions.
    """

    def __init__(
        self,
        chat_model: ChatModel,
        template: str,
        image_names: Sequence[str],
        parse_output: Callable[[str], list[Step] | None],
        *,
        max_actions_per_query: int,
        max_new_tokens: int,
        is_output_final: Callable[[str], bool] | None = None,
    ) -> None:
        self._chat_model = chat_model
        self._template = template
        self._image_names = image_names
        self._parse_output = parse_output
        self._max_actions_per_query = max_actions_per_query
        self._max_new_tokens = max_new_tokens
        self._is_output_final = is_output_final
        self._outputs_by_session: dict[str, list[str]] = {}
        uses_camera = "current" in image_names
        self.capabilities = PolicyCapabilities(
            context_size=1 + HISTORY_FRAME_COUNT if uses_camera else 0,
            needs_track=uses_camera,
            needs_map="occupancy" in image_names,
        )
        self.identity = {"revision": chat_model.revision, "prompt": prompts.compute_template_digest(template)}

    def reset(self, session_id: str) -> None:
        self._outputs_by_session[session_id] = []

    def act(self, observation: Observation) -> Reply:
        return self.act_batch([observation])[0]

    def act_batch(self, observations: list[Observation]) -> list[Reply]:
        from wandersplat.policies.vlm.chat import ChatPrompt

        chat_prompts = []
        for observation in observations:
            images = [build_prompt_image(name, observation) for name in self._image_names]
            instruction = self._chat_model.escape_special_tokens(self._get_instruction(observation))
            chat_prompts.append(ChatPrompt(images, prompts.format_prompt(self._template, instruction)))
        outputs = self._chat_model.generate_replies(chat_prompts, self._max_new_tokens, self._is_output_final)

        replies: list[Reply] = []
        for observation, output in zip(observations, outputs, strict=True):
            self._outputs_by_session.setdefault(observation["session_id"], []).append(output)
            steps = self._parse_output(output)
            replies.append(steps[: self._max_actions_per_query] if steps else Unparsable())
        return replies

    def finish(self, session_id: str) -> dict[str, Any]:
        return {"replies": self._outputs_by_session.pop(session_id, [])}

    def _get_instruction(self, observation: Observation) -> str:
        return str(observation["instruction"])


class BaePolicy(ChatPolicy):
    """GN-BAE, with GN0's prompts and output parser.

    Args:
        model: The checkpoint directory, or its name on the Hugging Face Hub.
        prompt_type: `V1` (camera and maps), `V2` (maps) or `V3` (camera). The default is that of GN0's launcher.
        prompt_file: GN0's `prompts.py` or a text file. None searches GN0's paths under the working directory.
        max_actions_per_query: Number of the six predicted actions to execute.
        max_new_tokens: Maximum length of a reply.
        device: A torch device, or `auto`.

    Raises:
        InputError: If an argument is out of range, or the prompt or the model cannot be loaded.
    """

    def __init__(
        self,
        model: str = "model_zoo/GN-BAE",
        prompt_type: str = "V1",
        prompt_file: str | None = None,
        max_actions_per_query: int = 1,
        max_new_tokens: int = 512,
        device: str = "auto",
    ) -> None:
        prompt_type = str(prompt_type).upper()
        if prompt_type not in PROMPT_IMAGES:
            raise InputError(f"policy.prompt_type is {prompt_type!r}. Use one of: {', '.join(PROMPT_IMAGES)}.")
        if max_actions_per_query not in range(1, BAE_ACTION_COUNT + 1):
            raise InputError(
                f"policy.max_actions_per_query is {max_actions_per_query!r}, expected 1 to {BAE_ACTION_COUNT}."
            )
        template = prompts.read_gn0_prompt(prompt_type, prompt_file)
        # Imported after validation, because transformers is slow to import.
        from wandersplat.policies.vlm.chat import ChatModel

        super().__init__(
            ChatModel(model, device=device, tokenizer_options={"fix_mistral_regex": True}),
            template,
            PROMPT_IMAGES[prompt_type],
            parse_bae_output,
            max_actions_per_query=max_actions_per_query,
            max_new_tokens=max_new_tokens,
            is_output_final=is_bae_output_final,
        )
        if prompts.compute_template_digest(template) != prompts.GN0_DIGESTS[prompt_type]:
            self.identity["label"] = "edited prompt"


class VlmPolicy(ChatPolicy):
    """A zero-shot baseline that asks any image-text model for one action word.

    If the task exposes the goal, its distance and bearing replace the instruction.

    Args:
        model: A model directory, or a model name on the Hugging Face Hub.
        adapter: A PEFT adapter, given like `model`.
        prompt_file: A text file, or a Python file that defines `PROMPT`. None selects the default template.
        image_options: Attributes to set on the image processor.
        max_new_tokens: Maximum length of a reply.
        device: A torch device, or `auto`.

    Raises:
        InputError: If the prompt or the model cannot be loaded.
    """

    def __init__(
        self,
        model: str,
        adapter: str | None = None,
        prompt_file: str | None = None,
        image_options: dict[str, Any] | None = None,
        max_new_tokens: int = 24,
        device: str = "auto",
    ) -> None:
        template = prompts.DEFAULT_TEMPLATE
        if prompt_file:
            template = prompts.read_prompt(Path(prompt_file).expanduser(), "PROMPT")
        from wandersplat.policies.vlm.chat import ChatModel

        super().__init__(
            ChatModel(model, device=device, adapter=adapter, image_options=image_options),
            template,
            PROMPT_IMAGES["V3"],
            parse_action_word,
            max_actions_per_query=1,
            max_new_tokens=max_new_tokens,
            is_output_final=lambda output: CLOSING_TAG in output,  # A custom prompt may request an action tag.
        )

    def _get_instruction(self, observation: Observation) -> str:
        if "goal_body" not in observation:
            return super()._get_instruction(observation)
        forward_m, left_m = observation["goal_body"]
        distance_m = math.hypot(forward_m, left_m)
        bearing_deg = abs(math.degrees(math.atan2(left_m, forward_m)))
        side = "left" if left_m > 0 else "right"
        return f"Reach the point {distance_m:.1f} m away, {bearing_deg:.0f} degrees to the {side}."
