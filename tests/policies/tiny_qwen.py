"""A randomly initialised Qwen3-VL with its real processor, saved in the layout of the Hugging Face Hub."""

import pytest
import torch

SPECIAL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
]
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# Source code with the structure of GN0's prompts.py.
PROMPTS = '''import math
raise SystemExit("this file must never be executed")
RULE = 'Say {{"vlnce": ...}}'
PROMPT_V1 = "<image><image><image><image> {INSTRUCTION_TEXT}" + RULE
PROMPT_V2: str = """ <image><image> {INSTRUCTION_TEXT} """.strip()
PROMPT_V3 = "<image><image> Do: {INSTRUCTION_TEXT}"
'''


def save_tiny_qwen(directory):
    transformers = pytest.importorskip("transformers")
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = {token: index for index, token in enumerate(sorted(ByteLevel.alphabet()) + SPECIAL_TOKENS)}
    tokenizer = transformers.Qwen2Tokenizer(
        vocab=vocabulary, merges=[], eos_token="<|im_end|>", additional_special_tokens=SPECIAL_TOKENS
    )
    image_processor = transformers.Qwen2VLImageProcessor(
        patch_size=16, size={"shortest_edge": 32 * 32, "longest_edge": 64 * 96}
    )
    processor = transformers.Qwen3VLProcessor(
        image_processor, tokenizer, transformers.Qwen3VLVideoProcessor(), chat_template=CHAT_TEMPLATE
    )
    processor.save_pretrained(directory)
    config = transformers.Qwen3VLConfig(
        text_config={
            "vocab_size": len(vocabulary),
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "initializer_range": 0.5,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]},
        },
        vision_config={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 32,
            "deepstack_visual_indexes": [0],
        },
        image_token_id=vocabulary["<|image_pad|>"],
        video_token_id=vocabulary["<|video_pad|>"],
        vision_start_token_id=vocabulary["<|vision_start|>"],
        vision_end_token_id=vocabulary["<|vision_end|>"],
    )
    torch.manual_seed(0)
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(directory)
    return directory
