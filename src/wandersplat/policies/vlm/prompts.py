"""Prompt templates. GN0's are parsed from its source file as data, and that file is never executed."""

import ast
import hashlib
import logging
import string
from pathlib import Path

from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import read_text

logger = logging.getLogger(__name__)

INSTRUCTION_FIELD = "INSTRUCTION_TEXT"
GN0_DIGESTS = {"V1": "7e536c5185d3fc65", "V2": "b239e06fd6a640c5", "V3": "36d1720bd2b8aa25"}
GN0_PROMPT_PATHS = (Path("gammanav/vln/model/bae/prompts.py"), Path("bae/prompts.py"))
MAX_TEMPLATE_LENGTH = 1 << 20
# Model input: any edit changes the scores and the identity of the `vlm` policy.
DEFAULT_TEMPLATE = (
    "You steer a robot. The first picture is what it sees now. The second shows its last views, newest first.\n"
    'Its task: "{INSTRUCTION_TEXT}"\n'
    "It can go forward by one step, turn left, turn right, or stop once it has arrived.\n"
    "What should it do next? Answer with one word: forward, left, right or stop."
)


def compute_template_digest(template: str) -> str:
    """Return the first 16 hexadecimal digits of a template's SHA-256."""
    return hashlib.sha256(template.encode()).hexdigest()[:16]


def format_prompt(template: str, instruction: str) -> str:
    """Substitute an instruction into a template."""
    return template.format(**{INSTRUCTION_FIELD: instruction})


def read_gn0_prompt(prompt_type: str, prompt_file: str | None) -> str:
    """Read one of GN0's templates, and log a warning if it differs from the released one.

    Args:
        prompt_type: `V1`, `V2` or `V3`.
        prompt_file: GN0's `prompts.py` or a text file. None searches GN0's paths under the working directory.

    Raises:
        InputError: If the file is missing or invalid, or contains the template of another prompt type.
    """
    default_path = next((path for path in GN0_PROMPT_PATHS if path.exists()), None)
    path = Path(prompt_file).expanduser() if prompt_file else default_path
    if path is None:
        raise InputError(
            f"BAE requires GN0's prompts. Download {GN0_PROMPT_PATHS[0]} from https://github.com/TeleHuman/GN0, "
            "and pass it with --prompt-file or policy.prompt_file."
        )
    template = read_prompt(path, f"PROMPT_{prompt_type}")
    # Text editors add or remove the newlines at either end of a file.
    stripped = template.strip("\n")
    for variant in (template, stripped, f"{stripped}\n", f"\n{stripped}\n"):
        digest = compute_template_digest(variant)
        if digest == GN0_DIGESTS[prompt_type]:
            return variant
        for actual_type, known_digest in GN0_DIGESTS.items():
            if digest == known_digest:
                raise InputError(
                    f"{path} contains the prompt {actual_type}, but prompt_type is {prompt_type}. "
                    f"Pass --prompt-type {actual_type} or policy.prompt_type={actual_type}."
                )
    logger.warning("%s is not GN0's prompt %s, so the scores are labelled `edited prompt`.", path, prompt_type)
    return template


def read_prompt(path: Path, name: str) -> str:
    """Read a `str.format` template whose only field is `INSTRUCTION_TEXT`.

    Args:
        path: A Python file, or a text file that contains only the template.
        name: The module-level variable that holds the template in a Python file.

    Raises:
        InputError: If the file cannot be read, or the template is absent or has other fields.
    """
    text = read_text(path).replace("\r\n", "\n")
    try:
        template = _find_string_constant(ast.parse(text), name) if path.suffix.lower() == ".py" else text
        fields = {
            (field_name, format_spec, conversion)
            for _, field_name, format_spec, conversion in string.Formatter().parse(template)
            if field_name is not None
        }
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}: cannot read {name} ({error}). Use GN0's prompts.py or a text file.") from None
    if fields != {(INSTRUCTION_FIELD, "", None)}:
        raise InputError(
            f"{path}: a prompt must have exactly the field {{{INSTRUCTION_FIELD}}}. Double any literal brace."
        )
    return template


def _find_string_constant(module: ast.Module, name: str) -> str:
    constants: dict[str, str | None] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                constants[target] = _evaluate_string(value, constants)
    template = constants.get(name)
    if not template:
        raise ValueError("it is not defined as a string constant")
    return template


def _evaluate_string(node: ast.AST | None, constants: dict[str, str | None]) -> str | None:
    """Evaluate literals, earlier constants, concatenation and stripping. Any other expression gives None."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(identifier):
            return constants.get(identifier)
        case ast.BinOp(left_node, ast.Add(), right_node):
            left = _evaluate_string(left_node, constants)
            right = _evaluate_string(right_node, constants)
            if left is not None and right is not None and len(left) + len(right) <= MAX_TEMPLATE_LENGTH:
                return left + right
        case ast.Call(ast.Attribute(operand_node, "strip" | "lstrip" | "rstrip" as method), [], []):
            operand = _evaluate_string(operand_node, constants)
            return operand and getattr(operand, method)()
    return None
