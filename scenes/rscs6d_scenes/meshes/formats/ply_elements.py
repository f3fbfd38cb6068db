"""The container format of PLY files: a header, and tables of scalar and list properties.

trimesh cannot read binary lists of varying length, and plyfile is licensed under the GPL.
"""

import re
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from .text import normalize_text

_BYTE_ORDERS: dict[str, Literal["<", ">", "="]] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_ALIASES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}


class Column(NamedTuple):
    """The values of one property in all rows of an element.

    Attributes:
        values: One-dimensional. The lists of a list property are concatenated.
        counts: The number of values in each row.
    """

    values: np.ndarray
    counts: np.ndarray


class PlyFile(NamedTuple):
    """The header's comments, and the columns by element name and property name."""

    comments: list[str]
    elements: dict[str, dict[str, Column]]


class _Property(NamedTuple):
    name: str
    declared_type: np.dtype
    stored_type: np.dtype
    count_type: np.dtype | None
    """The stored type of a list's length, or None for a scalar."""


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


def parse_ply(data: bytes) -> PlyFile:
    """Parse an ASCII or binary PLY file."""
    terminator = re.search(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r)", data)
    if terminator is None:
        raise ValueError("it has no PLY header")
    header = normalize_text(data[: terminator.start()])
    encoding = re.search(rf"(?m)^format +({'|'.join(_BYTE_ORDERS)})\b", header)
    if encoding is None:
        raise ValueError(f"its format is none of {', '.join(_BYTE_ORDERS)}")
    declarations = [_parse_element(text, encoding[1]) for text in re.split(r"(?m)^element +", header)[1:]]
    elements = [element for element in declarations if element.row_count and element.properties]
    read_tables = _read_ascii_tables if encoding[1] == "ascii" else _read_binary_tables
    tables = read_tables(data[terminator.end() :], elements)
    columns = {element.name: _name_columns(element, table) for element, table in zip(elements, tables, strict=True)}
    return PlyFile(re.findall(r"(?m)^comment[^\S\n]+(.*\S)", header), columns)


def _parse_element(text: str, encoding: str) -> _Element:
    name, row_count = text.split()[:2]
    properties = [_parse_property(line.split(), encoding) for line in re.findall(r"(?m)^property +(.*)", text)]
    return _Element(name, int(row_count), properties)


def _parse_property(words: list[str], encoding: str) -> _Property:
    """Parse `TYPE NAME` or `list COUNT_TYPE TYPE NAME`. The values of an ASCII file are stored as float64."""
    is_list = words[0] == "list"
    *type_names, name = words[1:4] if is_list else words[:2]
    declared_types = [np.dtype(_TYPE_ALIASES.get(type_name, type_name)) for type_name in type_names]
    stored_types = [
        np.dtype(float) if encoding == "ascii" else dtype.newbyteorder(_BYTE_ORDERS[encoding])
        for dtype in declared_types
    ]
    return _Property(name, declared_types[-1], stored_types[-1], stored_types[0] if is_list else None)


def _name_columns(element: _Element, table: list[Column]) -> dict[str, Column]:
    return {
        definition.name: Column(column.values.astype(definition.declared_type), column.counts)
        for definition, column in zip(element.properties, table, strict=True)
    }


def _read_ascii_tables(payload: bytes, elements: list[_Element]) -> list[list[Column]]:
    """Read one row from each line. MeshLab writes undeclared values at the end of a line, which are ignored."""
    lines = filter(bytes.strip, payload.splitlines())
    tables = []
    for _, row_count, properties in elements:
        rows = [np.fromstring(line, sep=" ").tobytes() for line in islice(lines, row_count)]
        if len(rows) < row_count:
            raise EOFError
        is_uniform = len(set(map(len, rows))) == 1
        table = _read_uniform_rows(b"".join(rows), properties, row_count) if is_uniform else None
        tables.append(table or _transpose_rows([_read_row(row, 0, properties)[0] for row in rows]))
    return tables


def _read_binary_tables(payload: bytes, elements: list[_Element]) -> list[list[Column]]:
    tables = []
    offset = 0
    for _, row_count, properties in elements:
        _, first_row_end = _read_row(payload, offset, properties)
        end = offset + row_count * (first_row_end - offset)
        table = _read_uniform_rows(payload[offset:end], properties, row_count) if end <= len(payload) else None
        if table is None:
            rows = []
            end = offset
            for _ in range(row_count):
                row, end = _read_row(payload, end, properties)
                rows.append(row)
            table = _transpose_rows(rows)
        tables.append(table)
        offset = end
    if payload[offset:].strip(b"\0\r\n"):
        raise ValueError("it is longer than its header declares")
    return tables


def _transpose_rows(rows: list[list[np.ndarray]]) -> list[Column]:
    return [Column(np.concatenate(cells), np.array(list(map(len, cells)))) for cells in zip(*rows, strict=True)]


def _read_uniform_rows(table_data: bytes, properties: list[_Property], row_count: int) -> list[Column] | None:
    """Read rows of equal size at once, or return None unless their lists have the lengths of the first row's."""
    first_row, _ = _read_row(table_data, 0, properties)
    row_bytes = len(table_data) // row_count
    columns = []
    offset = 0
    for definition, first_values in zip(properties, first_row, strict=True):
        if definition.count_type is not None:
            counts = np.ndarray(row_count, definition.count_type, table_data, offset, (row_bytes,))
            if (counts != len(first_values)).any():
                return None
            offset += definition.count_type.itemsize
        strides = (row_bytes, first_values.itemsize)
        values = np.ndarray((row_count, len(first_values)), definition.stored_type, table_data, offset, strides)
        columns.append(Column(values.ravel(), np.full(row_count, len(first_values))))
        offset += first_values.nbytes
    return columns


def _read_row(payload: bytes, offset: int, properties: list[_Property]) -> tuple[list[np.ndarray], int]:
    """Read the values of each property from `offset`, and return them with the row's end offset."""
    row = []
    for definition in properties:
        count = 1
        if definition.count_type is not None:
            (stored_count,), offset = _read_values(payload, offset, definition.count_type, 1)
            count = int(stored_count)
        values, offset = _read_values(payload, offset, definition.stored_type, count)
        row.append(values)
    return row, offset


def _read_values(payload: bytes, offset: int, dtype: np.dtype, count: int) -> tuple[np.ndarray, int]:
    end = offset + count * dtype.itemsize
    if not offset <= end <= len(payload):
        raise EOFError
    return np.frombuffer(payload, dtype, count, offset), end
