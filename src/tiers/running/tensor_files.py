"""A tree of arrays as the bytes of a safetensors file, with a checksum, and without its zeros."""

import json
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

# Replay is mostly unwritten for most of a run. A large array is cut into pages of this many
# bytes, and NAME holds only those that NAME.pages flags, and then the remainder.
_PAGE = 2**14
_LARGE = 2**18


class Damage(ValueError):
    """The file is not what was written."""


def encode(tree: Any, notes: dict[str, str], *, paged: bool) -> bytes:
    tensors = {}
    for name, leaf in _by_name(tree).items():
        tensors[name] = array = np.asarray(leaf, order="C")
        if paged and array.nbytes >= _LARGE:
            pages, rest = _pages(array)
            tensors[f"{name}.pages"] = used = pages.max(1) > 0
            if not used.all():
                tensors[name] = np.concatenate([pages[used].ravel(), rest])
    return safetensors.numpy.save(tensors, notes | {"crc32": _checksum(tensors, notes)})


def decode(path: Path, like: Any) -> tuple[Any, dict[str, str]]:
    """The tree, which must be shaped as `like` is, and its notes."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = dict(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise Damage(str(error)) from error
    if notes.pop("crc32", None) != _checksum(tensors, notes):
        raise Damage("its checksum does not match")
    leaves = []
    for name, expected in _by_name(like).items():
        leaf, used = tensors.get(name), tensors.get(f"{name}.pages")
        if leaf is not None and used is not None and not used.all():
            whole = np.zeros(expected.shape, expected.dtype)
            pages, rest = _pages(whole)
            if len(used) == len(pages):
                pages[used], rest[:] = _pages(leaf)
                leaf = whole
        if leaf is None or (leaf.shape, leaf.dtype) != (expected.shape, expected.dtype):
            raise Damage(f"{name} does not fit the agent in run.json")
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves), notes


def _pages(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    data = array.reshape(-1).view(np.uint8)
    end = len(data) - len(data) % _PAGE
    return data[:end].reshape(-1, _PAGE), data[end:]


def _checksum(tensors: dict[str, np.ndarray], notes: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).data, checksum)
    return f"{checksum:08x}"


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
