"""PLY files, encoded independently of the library's writer."""

import numpy as np

PLY_TYPE_NAMES = {"float32": "float", "float64": "double", "uint8": "uchar", "uint16": "ushort", "uint32": "uint"}


def create_columns(splats):
    """Return the properties of INRIA's layout, computed independently of the library's writer."""
    rest_count = splats.sh.shape[1] - 1
    columns = dict(zip("xyz", splats.means.T, strict=True))
    columns |= {f"f_dc_{channel}": splats.sh[:, 0, channel] for channel in range(3)}
    columns |= {f"f_rest_{i}": splats.sh[:, 1 + i % rest_count, i // rest_count] for i in range(3 * rest_count)}
    columns["opacity"] = np.log(splats.opacities / (1 - splats.opacities))
    columns |= {f"scale_{axis}": np.log(splats.scales[:, axis]) for axis in range(3)}
    columns |= {f"rot_{axis}": 2.5 * splats.quats[:, axis] for axis in range(4)}  # not normalised
    return {name: column.copy() for name, column in columns.items()}


def encode_ply(ply_format="binary_little_endian", newline="\n", comment="created by a test", **elements):
    """Return a PLY file. Each further keyword argument is an element, given as its columns by property name."""
    header_lines = ["ply", f"format {ply_format} 1.0", f"comment {comment}"]
    byte_order = ">" if ply_format == "binary_big_endian" else "<"
    body = b""
    for element_name, columns in elements.items():
        dtype = [(name, column.dtype.newbyteorder(byte_order)) for name, column in columns.items()]
        table = np.rec.fromarrays(columns.values(), dtype)
        header_lines.append(f"element {element_name} {len(table)}")
        header_lines += [f"property {PLY_TYPE_NAMES[column.dtype.name]} {name}" for name, column in columns.items()]
        if ply_format == "ascii":
            body += "".join(" ".join(map(str, row)) + newline for row in table.tolist()).encode()
        else:
            body += table.tobytes()
    return newline.join([*header_lines, "end_header", ""]).encode() + body
