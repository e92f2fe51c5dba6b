import bisect
import glob
import itertools
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuwire._errors import Error
from gpuwire._sample_files import Rows, parts_of

_Path = str | os.PathLike[str]


class LazyArray:
    """An array in one or several files. Indexing reads only the rows that the first index spans.

    That index is an integer or a slice. `numpy.asarray` reads it all.
    """

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts = parts
        self._starts = [0, *itertools.accumulate(part.shape[0] for part in parts)]
        self.shape = (self._starts[-1], *parts[0].shape[1:])
        self.dtype = parts[0].dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a LazyArray is read by copying")
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:  # noqa: ANN401 - As NumPy's own.
        first, *rest = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis:
            return self[:][key]
        if not isinstance(first, slice):
            row = range(len(self))[operator.index(first)]
            return self._read(row, row + 1)[(0, *rest)]
        rows = range(len(self))[first]
        if rows.step == 1:
            return self._read(rows.start, rows.start + len(rows))[(slice(None), *rest)]
        chosen = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for place, row in enumerate(rows):
            chosen[place] = self._read(row, row + 1)[0]
        return chosen[(slice(None), *rest)]

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for part in range(
            bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, stop)
        ):
            offset = self._starts[part]
            low, high = max(start, offset), min(stop, self._starts[part + 1])
            rows[low - start : high - start] = self._parts[part].read(low - offset, high - offset)
        return rows


def _files_named(name: Path) -> list[Path]:
    """The file itself, or else the numbered ones that --rotate makes of that name."""
    if name.exists():
        return [name]
    pattern = f"{glob.escape(name.stem)}.[0-9][0-9][0-9][0-9][0-9]*{glob.escape(name.suffix)}"
    by_number = {each.stem[len(name.stem) + 1 :]: each for each in name.parent.glob(pattern)}
    numbers = sorted(filter(str.isdigit, by_number), key=int)
    if not numbers:
        raise Error(
            "input", f"{name} does not exist, nor do numbered files of it", "Check the name."
        )
    for before, after in itertools.pairwise(numbers):
        if int(after) != int(before) + 1:
            raise Error(
                "input",
                f"the file after {by_number[before]} is missing or partial",
                "Pass a list of the files to join.",
            )
    return [by_number[number] for number in numbers]


def read_samples(
    path: _Path | Iterable[_Path], *, segment: int | None = None
) -> tuple[LazyArray, LazyArray]:
    """Return what `read_capture` does, from files of `--output` or a Recorder, and lazily.

    `path` is a file, several in order, or the name that was given with `--rotate`. `segment`
    chooses one segment, which is needed if they differ in shape or type. HDF5 needs h5py.
    """
    files = (
        _files_named(Path(path))
        if isinstance(path, str | os.PathLike)
        else [Path(each) for each in path]
    )
    parts = [part for file in files for part in parts_of(file) if segment in (None, part.number)]
    if not parts:
        raise Error(
            "input",
            f"{path} has no samples" + ("" if segment is None else f" in segment {segment}"),
            "Check the run's accounts.",
        )
    for one, other in itertools.pairwise(parts):
        before, after = (
            f"{each.samples.dtype} {each.samples.shape[1:]} with a mask of {each.present.shape[1:]}"
            for each in (one, other)
        )
        if before != after:
            raise Error(
                "input",
                f"the rows of {path} change from {before} to {after} at segment {other.number}",
                "Choose one segment, such as with segment=0.",
            )
    return LazyArray([part.samples for part in parts]), LazyArray([part.present for part in parts])
