"""The schema of split.json."""

import numpy as np
from msgspec import Struct, field

from mogecash.data.splits import Split
from mogecash.storage.files import FORMAT_VERSION


class StoredSplit(Struct, frozen=True, kw_only=True):
    """The stored form of a Split. Row indices start at 0."""

    format_version: int = field(name="format")
    train_indices: list[int] = field(name="search")
    test_indices: list[int] = field(name="test")
    validation_indices_by_fold: list[list[int]] = field(name="validation")
    is_forward: bool = field(name="forward")


def encode_split(split: Split) -> StoredSplit:
    """Return the stored form of `split`."""
    return StoredSplit(
        format_version=FORMAT_VERSION,
        train_indices=split.train_indices.tolist(),
        test_indices=split.test_indices.tolist(),
        validation_indices_by_fold=[indices.tolist() for indices in split.validation_folds],
        is_forward=split.is_forward_chained,
    )


def decode_split(stored: StoredSplit) -> Split:
    """Return the Split that `stored` holds."""
    return Split(
        train_indices=np.array(stored.train_indices, np.intp),
        test_indices=np.array(stored.test_indices, np.intp),
        validation_folds=[np.array(indices, np.intp) for indices in stored.validation_indices_by_fold],
        is_forward_chained=stored.is_forward,
    )
