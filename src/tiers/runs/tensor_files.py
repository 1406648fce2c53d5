"""A tree of arrays as a safetensors file, with a checksum, and without its zeros."""

import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

# Replay is mostly unwritten for most of a run. Of a large array, only the stretches of pages that
# are not all zeros are kept, as NAME@OFFSET. They are views, since copying costs more than writing.
_PAGE = 2**14
_LARGE = 2**18


class Damage(ValueError):
    """The file is not what was written."""


def write(path: Path, tree: Any, notes: dict[str, str], *, sparse: bool) -> None:
    tensors: dict[str, np.ndarray] = {}
    for name, leaf in _by_name(tree).items():
        array = np.asarray(leaf, order="C")
        if sparse and array.nbytes >= _LARGE:
            tensors |= {f"{name}@{start}": piece for start, piece in _stretches(array)}
        else:
            tensors[name] = array
    try:
        safetensors.numpy.save_file(tensors, path, notes | {"crc32": _checksum(tensors, notes)})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


def read_notes(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise Damage(str(error)) from error


def read(path: Path, like: Any, upgrade: Any = None) -> tuple[Any, dict[str, str]]:
    """The tree, which must be shaped as `like` is, and its notes.

    `upgrade` takes the file's tensors and those of `like`, by name, and the notes.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = dict(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise Damage(str(error)) from error
    if notes.pop("crc32", None) != _checksum(tensors, notes):
        raise Damage("its checksum does not match")
    if upgrade:
        tensors = upgrade(tensors, _by_name(like), notes)
    pieces: dict[str, list[tuple[int, np.ndarray]]] = {}
    for name, _, start in (key.rpartition("@") for key in tensors if re.search(r"@\d+$", key)):
        pieces.setdefault(name, []).append((int(start), tensors[f"{name}@{start}"]))
    leaves = []
    for name, expected in _by_name(like).items():
        leaf = tensors.get(name)
        if name in pieces and max(s + len(piece) for s, piece in pieces[name]) == expected.nbytes:
            leaf = np.zeros(expected.shape, expected.dtype)
            for offset, piece in pieces[name]:
                _bytes(leaf)[offset : offset + len(piece)] = piece
        if leaf is None or (leaf.shape, leaf.dtype) != (expected.shape, expected.dtype):
            raise Damage(f"{name} does not fit the agent in run.json")
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves), notes


def _stretches(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The last page is always kept, and so tells the array's size."""
    data = _bytes(array)
    pages = data[: (len(data) - 1) // _PAGE * _PAGE].reshape(-1, _PAGE)
    edges = np.flatnonzero(np.diff([False, *(pages.max(1) > 0), True, False])) * _PAGE
    return ((start, data[start:end]) for start, end in edges.reshape(-1, 2).tolist())


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _checksum(tensors: dict[str, np.ndarray], notes: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).data, checksum)
    return f"{checksum:08x}"


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
