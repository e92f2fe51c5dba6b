"""Finds the segments in each kind of file of samples, without reading the samples."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuwire._errors import Error


class Rows(NamedTuple):
    """Part of an array. `read` takes a start and a stop on its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], NDArray[Any]]


class SegmentPart(NamedTuple):
    """As much of a segment as one file has."""

    number: int
    samples: Rows
    present: Rows


def _rows_of(array: NDArray[Any], start: int, stop: int) -> Rows:
    """An h5py dataset also serves as `array`."""
    return Rows(
        (stop - start, *array.shape[1:]), array.dtype, lambda a, b: array[start + a : start + b]
    )


def _hdf5_parts(path: Path) -> Iterator[SegmentPart]:
    import h5py

    file = h5py.File(path, "r", swmr=True)
    if "entry" not in file or "gpuwire_layout" not in file["entry"].attrs:
        raise Error("input", f"{path} is not a file that gpuwire wrote", "Open it with h5py.")
    # In the opposite order to the writer's, so that each has all that the one before describes.
    batches = len(file["entry/batches/arrival_ns"])
    firsts = [min(int(first), batches) for first in file["entry/segments/first_batch"][:]]
    numbers = file["entry/segments/number"][:]
    arrays = file["entry/data/samples"], file["entry/data/present"]
    rows = arrays[0].chunks[0]
    for number, first, end in zip(numbers, firsts, [*firsts[1:], batches], strict=False):
        yield SegmentPart(
            int(number), *(_rows_of(each, first * rows, end * rows) for each in arrays)
        )


def _mask_rows(gaps: NDArray[np.int64], first_slot: int, shape: tuple[int, ...]) -> Rows:
    def read(start: int, stop: int) -> NDArray[np.bool_]:
        low, high = (first_slot + row * math.prod(shape[1:]) for row in (start, stop))
        mask = np.ones(high - low, np.bool_)
        reaching = slice(np.searchsorted(gaps[1], low, "right"), np.searchsorted(gaps[0], high))
        for first, end in gaps[:, reaching].T:
            mask[max(first - low, 0) : end - low] = False
        return mask.reshape(stop - start, *shape[1:])

    return Rows(shape, np.dtype(np.bool_), read)


def _type_of(name: str, is_complex: bool) -> tuple[DTypeLike, tuple[int, ...]]:
    """A sample's type, and its axis if that is a pair."""
    if is_complex and name in ("fp32", "fp64"):
        return f"complex{2 * int(name[2:])}", ()
    return name.replace("bf", "uint").replace("fp", "float"), (2,) if is_complex else ()


def _array_parts(path: Path) -> Iterator[SegmentPart]:
    name, partial = re.findall(r"^(.*?)(\.partial\d*)?$", str(path))[0]
    try:
        meta = json.loads(Path(f"{name}.meta.json{partial}").read_bytes())
        with open(f"{name}.gaps.csv{partial}", newline="", encoding="utf-8-sig") as listing:
            listed = [
                (int(row["first_slot"]), int(row["slots"]), int(row["first_byte"]))
                for row in csv.DictReader(listing)
            ]
    except FileNotFoundError as absent:
        raise Error(
            "input",
            f"{absent.filename} is missing, and {path} cannot be read without it",
            "Keep the files of --output together.",
        ) from None
    gaps = (
        np.array([(first, first + slots) for first, slots, _ in listed if slots], np.int64)
        .reshape(-1, 2)
        .T
    )
    size = math.prod(meta["shape"]) * np.dtype(meta["dtype"]).itemsize
    if size == 0:
        return
    header = np.load(path, mmap_mode="r").offset if name.lower().endswith(".npy") else 0
    data = np.memmap(path, np.uint8, "r", header, (size,))
    is_stacked = meta["axes"][0]["name"] == "batch"
    ends = [each["first_byte"] for each in meta["segments"][1:]] + [size]
    for place, (own, end) in enumerate(zip(meta["segments"], ends, strict=True)):
        segment = meta | own
        dtype, pair = _type_of(segment["type"], segment["complex"])
        shape = (*segment["batch_shape"], *pair)
        mask_shape = tuple(segment.get("mask_shape", segment["batch_shape"][:-1]))
        if segment.get("stacked", is_stacked):
            shape, mask_shape = (1, *shape), (1, *mask_shape)
        samples = data[segment["first_byte"] : end].view(dtype).reshape(-1, *shape[1:])
        slot_bytes = samples[: shape[0]].nbytes // math.prod(mask_shape)
        if "mask_shape" not in segment and any(
            byte // slot_bytes != slot for slot, _, byte in listed
        ):
            raise Error(
                "input",
                f"{path} is from a release that did not note the slots of a frame",
                "Open it with NumPy, and use the bytes in its gaps list.",
            )
        present = _mask_rows(gaps, segment["first_slot"], (len(samples), *mask_shape[1:]))
        yield SegmentPart(segment.get("number", place), _rows_of(samples, 0, len(samples)), present)


def parts_of(path: Path) -> list[SegmentPart]:
    is_hdf5 = path.suffix.lower() in (".h5", ".hdf5", ".nxs")
    try:
        return list(_hdf5_parts(path) if is_hdf5 else _array_parts(path))
    except (KeyError, TypeError, ValueError, OSError) as failure:
        raise Error(
            "input",
            f"{path} cannot be read as its metadata describes it: {failure}",
            "Check that the files were copied whole.",
        ) from failure
