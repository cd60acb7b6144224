"""Batched text generation with an image-text model from transformers."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from wandersplat.render import resolve_device
from wandersplat.utils.errors import InputError, require_extra

with require_extra("models"):
    import torchvision  # noqa: F401 (The processors require it, and their error does not name the extra.)
    import transformers


class ChatPrompt(NamedTuple):
    """One user turn: images, followed by text."""

    images: list[Image.Image]
    text: str


class ChatModel:
    """An image-text model with greedy decoding. It loads no remote code and no pickled weights.

    Args:
        name: A model directory, or a model name on the Hugging Face Hub.
        device: A torch device, or `auto`. The model uses bfloat16 on a GPU and float32 on a CPU.
        adapter: A PEFT adapter to merge into the model, given like `name`.
        tokenizer_options: Keyword arguments for loading the tokenizer.
        image_options: Attributes to set on the image processor.

    Attributes:
        revision: The Hub commit of the model, or None for a local directory.

    Raises:
        InputError: If the model cannot be loaded, or its checkpoint lacks weights.
    """

    def __init__(
        self,
        name: str,
        *,
        device: str,
        adapter: str | None = None,
        tokenizer_options: dict[str, Any] | None = None,
        image_options: dict[str, Any] | None = None,
    ) -> None:
        transformers.logging.disable_progress_bar()
        if name.startswith("~"):
            name = str(Path(name).expanduser())
        self._device = resolve_device(device)
        dtype = torch.bfloat16 if self._device.type == "cuda" else torch.float32
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False, **(tokenizer_options or {})
            )
            model, loading_info = transformers.AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, use_safetensors=True, output_loading_info=True, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"Cannot load the model {name} ({cause}). Set policy.model to its directory or its name on the Hub."
            ) from error
        if missing_keys := sorted(loading_info["missing_keys"]):
            raise InputError(
                f"The model {name} lacks {len(missing_keys)} weights, such as {missing_keys[0]}. Download it again."
            )
        self.revision = getattr(model.config, "_commit_hash", None)
        self._model: Any = model
        if adapter:
            with require_extra("models"):
                from peft import PeftModel
            self._model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
        self._model.to(self._device).eval()

        self._tokenizer.padding_side = "left"
        self._processor.tokenizer = self._tokenizer
        for key, value in (image_options or {}).items():
            setattr(self._processor.image_processor, key, value)
        eos_ids = self._model.generation_config.eos_token_id
        self._end_token_ids = {*(eos_ids if isinstance(eos_ids, list) else [eos_ids]), self._tokenizer.pad_token_id}

    def escape_special_tokens(self, text: str) -> str:
        """Insert a space into each special token in `text`, so that it is tokenized as ordinary text."""
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                text = text.replace(token.content, f"{token.content[:1]} {token.content[1:]}")
        return text

    @torch.inference_mode()
    def generate_replies(
        self, prompts: Sequence[ChatPrompt], max_new_tokens: int, is_final: Callable[[str], bool] | None = None
    ) -> list[str]:
        """Generate one reply for each prompt, in one batch.

        Args:
            prompts: The user turns.
            max_new_tokens: Maximum length of a reply.
            is_final: Receives a partial reply after each token, and returns whether to stop generating it.

        Returns:
            The replies, with special tokens, up to but excluding the end-of-sequence token.
        """
        texts = [self._apply_chat_template(prompt) for prompt in prompts]
        bos_token = self._tokenizer.bos_token
        inputs = self._processor(
            text=texts,
            images=[prompt.images for prompt in prompts],
            padding=True,
            add_special_tokens=not (bos_token and texts[0].startswith(bos_token)),
            return_tensors="pt",
        ).to(self._device, self._model.dtype)
        prompt_length = inputs["input_ids"].shape[1]
        stopping_criteria = transformers.StoppingCriteriaList()
        if is_final:

            def check_replies(token_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
                replies = self._decode_replies(token_ids[:, prompt_length:])
                return torch.tensor([is_final(reply) for reply in replies], device=token_ids.device)

            stopping_criteria.append(check_replies)

        token_ids = self._model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=max_new_tokens,
            pad_token_id=self._tokenizer.pad_token_id,
            stopping_criteria=stopping_criteria,
        )
        return self._decode_replies(token_ids[:, prompt_length:])

    def _apply_chat_template(self, prompt: ChatPrompt) -> str:
        content = [{"type": "image"} for _ in prompt.images]
        content.append({"type": "text", "text": prompt.text})
        messages = [{"role": "user", "content": content}]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def _decode_replies(self, token_ids: torch.Tensor) -> list[str]:
        return [
            self._tokenizer.decode(list(takewhile(lambda token_id: token_id not in self._end_token_ids, row)))
            for row in token_ids.tolist()
        ]
