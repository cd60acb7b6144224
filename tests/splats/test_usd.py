import numpy as np
import pytest
from splats.file_tools import create_zip

from wandersplat.splats.usd import NumericArray, compose_stage
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.file_formats import FormatError


def compose_layers(root_text, **other_layer_texts):
    """Package the layers as NAME.usda, and return the composed prims by path."""
    layer_texts = {"root": root_text, **other_layer_texts}
    members = {f"{name}.usda": "#usda 1.0\n" + text for name, text in layer_texts.items()}
    archive = ZipArchive(memoryview(create_zip(members)))
    return {prim.path: prim for prim in compose_stage(archive)}


def format_xform_ops(**operations):
    lines = [f"double3 xformOp:{name} = {value}" for name, value in operations.items()]
    operation_order = [f"xformOp:{name}" for name in operations]
    lines.append(f"uniform token[] xformOpOrder = {operation_order}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("operations", "expected_point"),
    [
        ({"rotateXYZ": (-90, 0, 180)}, (-1, -3, -2)),
        ({"rotateZYX": (90, 0, 90)}, (-2, -3, 1)),
        ({"rotateY": 90}, (3, 2, -1)),
        ({"orient": (0.5, 0.5, 0.5, 0.5)}, (3, 1, 2)),
        ({"scale": (2, 2, 2), "translate": (1, 0, 0)}, (4, 4, 6)),
        ({"translate": (1, 0, 0), "scale": (2, 2, 2)}, (3, 4, 6)),
        ({"transform": ((0, 1, 0, 0), (-1, 0, 0, 0), (0, 0, 1, 0), (10, 0, 0, 1))}, (8, 1, 3)),
    ],
)
def test_xform_ops_follow_the_usd_specification(operations, expected_point):
    prim = compose_layers(f'def Xform "A" {{ {format_xform_ops(**operations)} }}')["/A"]
    np.testing.assert_allclose(prim.compute_stage_transform() @ [1, 2, 3, 1], [*expected_point, 1], atol=1e-12)


def test_referencing_layer_overrides_referenced_layer():
    prims = compose_layers(
        f"""def "A" (prepend references = @other.usda@) {{
                {format_xform_ops(rotateZ=90)}
                over "B" {{ int overridden = 1 }}
                over "Inactive" (active = false) {{}}
            }}
            over "Undefined" {{ def Mesh "Child" {{}} }}
            class "Template" {{}}""",
        other=f"""(defaultPrim = "Top")
            def Xform "Top" {{
                def Mesh "B" {{ int overridden = 2; int inherited = 3; {format_xform_ops(translate=(1, 0, 0))} }}
                def Mesh "Inactive" {{}}
            }}""",
    )
    assert list(prims) == ["/A", "/A/B"]
    mesh = prims["/A/B"]
    assert mesh.type == "Mesh"
    assert mesh.get("overridden") == 1
    assert mesh.get("inherited") == 3
    np.testing.assert_allclose(mesh.compute_stage_transform()[:3, 3], [0, 1, 0], atol=1e-12)


def test_comments_strings_and_dictionaries_are_skipped():
    prims = compose_layers('''(
            doc = """def Mesh "InDoc" { ]
            """
            customLayerData = { dictionary a = { int[] "b c" = [1, 2]; asset d = @@@x@y@@@ } }
        )
        # def Mesh "InComment" {}
        def Mesh "Büro" ("a \\" ) comment") {
            float light.timeSamples = { 1: 2, 3: None, }
            rel material:binding = </Looks/M>
            normal3f[] normals = [(0, 1, 0)] (interpolation = "vertex")
            token outputs:surface.connect = </S.outputs:surface>
            int last = 7
        }''')
    assert list(prims) == ["/Büro"]
    assert prims["/Büro"].get("last") == 7


def test_numeric_array_accepts_every_number_notation():
    array = NumericArray(memoryview(b"(1e-5, -2.5E+2,.5),\r\n\t(3., -0, 7), "))
    assert array.parse("points", np.float64, width=3).tolist() == [[1e-5, -250, 0.5], [3, 0, 7]]


@pytest.mark.parametrize(
    ("text", "width"),
    [(b"1,,2", 1), (b"1, -, 2", 1), (b"1, 2.5", 1), (b"(1, 2, 3)", 1), (b"1, 2, 3", 3), (b"(1, 2), (3, 4, 5, 6)", 3)],
)
def test_malformed_numeric_array_is_rejected(text, width):
    with pytest.raises(FormatError, match="not a list of"):
        NumericArray(memoryview(text)).parse("values", np.int64, width)


def create_exponential_references(depth):
    """Return a layer in which each prim references the next one twice."""
    lines = [f'def "P{i}" (references = [</P{i + 1}>, </P{i + 1}>]) {{}}' for i in range(depth)]
    return "\n".join([*lines, f'def "P{depth}" {{}}'])


INVALID_LAYER_BY_ERROR = {
    "line 2: nesting exceeds": 'def "A" {' * 5000,
    "nesting exceeds the limit of 64": 'def "A" { int a = ' + "(" * 5000,
    "references form a cycle": 'def "A" (references = </A>) {}',
    "50,000 prims": create_exponential_references(depth=40),
    "not in the archive": 'def "A" (references = @../../external.usda@) {}',
    "lacks the referenced prim": 'def "A" (references = </B>) {}',
    "subLayers": "(subLayers = [@other.usda@])",
    "inherits": 'def "A" (inherits = </B>) {}',
    "variants": 'def "A" { variantSet "v" = {} }',
    "appears twice": 'def "A" {} def "A" {}',
    "unterminated array": 'def "A" { int[] a = [1, 2',
    "unexpected end of file": 'def "A" {',
}


@pytest.mark.parametrize("expected_error", INVALID_LAYER_BY_ERROR)
def test_invalid_unsupported_or_unbounded_layer_is_rejected(expected_error):
    with pytest.raises(FormatError, match=expected_error):
        compose_layers(INVALID_LAYER_BY_ERROR[expected_error])
