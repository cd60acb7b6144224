"""A parser for text (.usda) layers. Numeric arrays are parsed lazily, so an unused mesh costs almost no time."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

MAX_NESTING_DEPTH = 64
MAX_TOKENS = 500_000  # A numeric array is one token.
FLATTEN_ADVICE = "Flatten the stage (`usdcat --flatten`), and package it again if it was a USDZ."

# Skips whitespace and comments, and then matches one token. The name of the group is the token's type.
_TOKEN_PATTERN = re.compile(
    rb"""(?:\s++|\#[^\n]*+|//[^\n]*+|/\*.*?\*/)*+
    (?: (?P<numeric_array> \[(?=[\s(]*+(?:[-+.0-9]|nan|inf)) )
      | (?P<string>        \"\"\".*?\"\"\" | '''.*?''' | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' )
      | (?P<asset>         @@@.*?@@@ | @[^@\n]*+@ )
      | (?P<path>          <[^<>\n]*+> )
      | (?P<number>        [-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)? | -inf )
      | (?P<identifier>    [A-Za-z_\x80-\xff][\w:.\x80-\xff]*+(?:\[\])? )
      | (?P<punctuation>   [][(){}=,;:] )
      | (?P<end>           \Z ) )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER_CHARACTERS = b"0123456789+-.eEinfa \t\r\n"
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_KEYWORD_VALUES = {"None": None, "true": True, "false": False}
_SPECIFIERS = ("def", "over", "class")
_LIST_OPERATIONS = ("add", "append", "prepend", "delete", "reorder")
_PROPERTY_QUALIFIERS = (*_LIST_OPERATIONS, "custom", "uniform", "varying", "config")


class Asset(NamedTuple):
    """The value `@file_path@<prim_path>`. A reference may omit either part, which is then empty."""

    file_path: str
    prim_path: str = ""


class NumericArray:
    """An unparsed array of numbers or of numeric tuples. `content` is the text between its brackets."""

    def __init__(self, content: memoryview) -> None:
        self.content = content

    def parse(self, name: str, dtype: type, width: int = 1) -> np.ndarray:
        """Convert the text to an array.

        Args:
            name: The property's name, for the error message.
            dtype: The NumPy type of the result.
            width: The number of components of each element.

        Returns:
            Shape (N,) if `width` is 1, and otherwise (N, width).

        Raises:
            FormatError: If an element has another width, or a number is invalid for `dtype`.
        """
        text = bytes(self.content).rstrip().removesuffix(b",")
        # Without the numbers, the text must be a repetition of one element's punctuation.
        punctuation = text.translate(None, _NUMBER_CHARACTERS) + b","
        element_punctuation = b"," if width == 1 else b"(" + b"," * (width - 1) + b"),"
        element_count = len(punctuation) // len(element_punctuation)

        values = _parse_numbers(text, dtype)
        if punctuation != element_punctuation * element_count or len(values) != element_count * width:
            raise _create_array_error(name, dtype, width)
        return values if width == 1 else values.reshape(-1, width)


class BinaryArray(NumericArray):
    """An array of a binary layer. `content` is its bytes."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values.reshape(-1).view(np.uint8).data)
        self._values = values

    def parse(self, name: str, dtype: type, width: int = 1) -> np.ndarray:
        """See `NumericArray.parse`. The result may be a read-only view."""
        element_shape = () if width == 1 else (width,)
        if self._values.shape[1:] != element_shape or not np.can_cast(self._values.dtype, dtype, "same_kind"):
            raise _create_array_error(name, dtype, width)
        return self._values.astype(dtype, copy=False)


def _parse_numbers(text: bytes, dtype: type) -> np.ndarray:
    """Return the comma-separated numbers of `text` without its parentheses, or an empty array if one is invalid."""
    import pyarrow
    import pyarrow.csv

    # Arrow parses a column of numbers several times faster than NumPy.
    lines = text.translate(bytes.maketrans(b",", b"\n"), b"() \t\r\n")
    column_type = pyarrow.int64() if np.issubdtype(dtype, np.integer) else pyarrow.float64()
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(lines),
            pyarrow.csv.ReadOptions(column_names=["value"]),
            convert_options=pyarrow.csv.ConvertOptions(column_types={"value": column_type}, null_values=[]),
        )
    except pyarrow.ArrowInvalid:
        return np.empty(0)
    with np.errstate(over="ignore"):
        return np.concatenate([np.from_dlpack(chunk) for chunk in table["value"].chunks] or [np.empty(0)]).astype(dtype)


def _create_array_error(name: str, dtype: type, width: int) -> FormatError:
    numbers = "integers" if np.issubdtype(dtype, np.integer) else "numbers"
    expected_elements = numbers if width == 1 else f"tuples of {width} {numbers}"
    return FormatError(f"{name} is not a list of {expected_elements}. {CORRUPT_FILE_ADVICE}")


@dataclass
class PrimSpec:
    """One layer's description of one prim. The root spec holds the layer's metadata and its top-level prims."""

    specifier: str = "def"
    type_name: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    children: dict[str, PrimSpec] = field(default_factory=dict)


def parse_layer(name: str, text: bytes) -> PrimSpec:
    """Parse the content of the layer `name`, and return its root spec.

    Raises:
        FormatError: If the layer has a syntax error or variants, or exceeds a size limit.
    """
    if not re.match(rb"(\xef\xbb\xbf)?#usda ", text):
        raise FormatError(f"layer {name} is not USD text. {CORRUPT_FILE_ADVICE}")
    return _Parser(name, text).parse_root()


def convert_to_list(value: Any) -> list[Any]:
    """Normalise a list value. USD allows one element without brackets, and `None` for an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class _Parser:
    """A recursive descent parser with one token of lookahead."""

    def __init__(self, layer_name: str, text: bytes) -> None:
        self._layer_name = layer_name
        self._text = text
        self._position = text.index(b"#")  # Skips a byte order mark.
        self._token_count = 0
        self._token_type: str | None = None
        self._token_value: Any = None
        self._read_next_token()

    def parse_root(self) -> PrimSpec:
        root_spec = PrimSpec(metadata=self._parse_metadata(depth=0))
        while self._token_type != "end":
            self._parse_statement(root_spec, depth=0)
        return root_spec

    def _parse_statement(self, parent: PrimSpec, depth: int) -> None:
        """Parse one prim or property, and add it to `parent`."""
        self._validate_depth(depth)
        keyword = self._consume_token("identifier")
        if keyword in _SPECIFIERS:
            self._parse_prim(parent, keyword, depth)
        elif keyword == "variantSet":
            raise FormatError(f"layer {self._layer_name} has variants, which are not supported. {FLATTEN_ADVICE}")
        else:
            self._parse_property(parent, keyword, depth)
        self._accept_punctuation(";")

    def _parse_prim(self, parent: PrimSpec, specifier: str, depth: int) -> None:
        type_name = self._consume_token() if self._token_type == "identifier" else ""
        name = self._consume_token("string")
        if name in parent.children:
            raise self._create_syntax_error(f"the prim {name[:80]!r} appears twice")
        spec = PrimSpec(specifier, type_name, metadata=self._parse_metadata(depth))
        parent.children[name] = spec
        self._expect_punctuation("{")
        while not self._accept_punctuation("}"):
            self._parse_statement(spec, depth + 1)

    def _parse_property(self, parent: PrimSpec, first_identifier: str, depth: int) -> None:
        identifier = first_identifier
        while identifier in _PROPERTY_QUALIFIERS:
            identifier = self._consume_token("identifier")
        # The identifier is the type if another follows. Some statements, such as `reorder nameChildren`, have none.
        name = self._consume_token() if self._token_type == "identifier" else identifier
        if self._accept_punctuation("="):
            parent.properties[name] = self._parse_value(depth)
        self._parse_metadata(depth)

    def _parse_metadata(self, depth: int) -> dict[str, Any]:
        """Parse an optional `( key = value ... )` block. The values of a repeated key are concatenated."""
        metadata: dict[str, Any] = {}
        if not self._accept_punctuation("("):
            return metadata
        while not self._accept_punctuation(")"):
            if self._token_type == "string":  # A bare string is a comment.
                self._consume_token()
                continue
            list_operation = None
            key = self._consume_token("identifier")
            if key in _LIST_OPERATIONS:
                list_operation = key
                key = self._consume_token("identifier")
            self._expect_punctuation("=")
            value = self._parse_value(depth + 1)
            if list_operation in ("delete", "reorder"):
                metadata[f"{list_operation} {key}"] = value
            elif key in metadata:
                metadata[key] = convert_to_list(metadata[key]) + convert_to_list(value)
            else:
                metadata[key] = value
            self._accept_punctuation(";")
        return metadata

    def _parse_value(self, depth: int) -> Any:
        self._validate_depth(depth)
        match self._token_type:
            case "asset":
                file_path = self._consume_token()
                prim_path = self._consume_token() if self._token_type == "path" else ""
                if depth > 0 and self._is_at_punctuation("("):  # The layer offset of a reference.
                    self._parse_metadata(depth)
                return Asset(file_path, prim_path)
            case "path":
                return Asset(file_path="", prim_path=self._consume_token())
            case "identifier":
                identifier = self._consume_token()
                return _KEYWORD_VALUES.get(identifier, identifier)
            case "string" | "number" | "numeric_array":
                return self._consume_token()
            case "punctuation" if self._token_value in _CLOSING_BRACKETS:
                return self._parse_container(depth)
        raise self._create_syntax_error("expected a value")

    def _parse_container(self, depth: int) -> list[Any] | dict[str, Any]:
        """Parse a list or a tuple as a list. A dictionary or a set of time samples is skipped, and gives `{}`."""
        opening_bracket = self._consume_token()
        is_dictionary = opening_bracket == "{"
        separators = ",=:;" if is_dictionary else ","
        items = []
        while not self._accept_punctuation(_CLOSING_BRACKETS[opening_bracket]):
            if self._token_type == "punctuation" and self._token_value in separators:
                self._consume_token()
            else:
                items.append(self._parse_value(depth + 1))
        return {} if is_dictionary else items

    def _consume_token(self, expected_type: str | None = None) -> Any:
        """Return the value of the current token, and advance to the next."""
        if expected_type is not None and self._token_type != expected_type:
            actual = "unexpected end of file" if self._token_type == "end" else f"unexpected {self._token_type}"
            raise self._create_syntax_error(f"{actual}; expected a token of type {expected_type}")
        value = self._token_value
        self._read_next_token()
        return value

    def _read_next_token(self) -> None:
        token_match = _TOKEN_PATTERN.match(self._text, self._position)
        if token_match is None:
            raise self._create_syntax_error("the next token is invalid")
        self._token_count += 1
        if self._token_count > MAX_TOKENS:
            raise FormatError(f"layer {self._layer_name} exceeds the limit of {MAX_TOKENS:,} tokens. Merge its prims.")
        self._token_type = token_match.lastgroup
        self._position = token_match.end()
        lexeme = token_match[self._token_type or 0].decode(errors="replace")

        if self._token_type == "numeric_array":
            array_end = self._text.find(b"]", self._position)
            if array_end < 0:
                raise self._create_syntax_error("unterminated array")
            self._token_value = NumericArray(memoryview(self._text)[self._position : array_end])
            self._position = array_end + 1
        elif self._token_type in ("string", "asset", "path"):
            delimiters = lexeme[0] + lexeme[-1]
            self._token_value = lexeme.strip(delimiters)
        elif self._token_type == "number":
            self._token_value = float(lexeme)
        else:
            self._token_value = lexeme

    def _is_at_punctuation(self, character: str) -> bool:
        return self._token_type == "punctuation" and self._token_value == character

    def _accept_punctuation(self, character: str) -> bool:
        """Consume the current token if it is `character`, and return whether it was."""
        is_match = self._is_at_punctuation(character)
        if is_match:
            self._consume_token()
        return is_match

    def _expect_punctuation(self, character: str) -> None:
        if not self._accept_punctuation(character):
            raise self._create_syntax_error(f"expected {character!r}")

    def _validate_depth(self, depth: int) -> None:
        if depth > MAX_NESTING_DEPTH:
            raise self._create_syntax_error(f"nesting exceeds the limit of {MAX_NESTING_DEPTH} levels")

    def _create_syntax_error(self, cause: str) -> FormatError:
        line_number = self._text.count(b"\n", 0, self._position) + 1
        return FormatError(f"layer {self._layer_name}, line {line_number}: {cause}. {CORRUPT_FILE_ADVICE}")
