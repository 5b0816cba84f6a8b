"""Where saved models came from: the training table and the options of their run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # It imports pandas, which the readers of a run directory do without.
    from mogecash.data.roles import Roles


@dataclass(frozen=True)
class DataSource:
    """The name and digest of a run's training table, and of its `--test-data` table if it had one."""

    name: str
    digest: str
    row_count: int
    has_read_options: bool = False  # Whether `has_header` and `sheet` were recorded, as they are for a file.
    has_header: bool | None = None
    sheet: str | None = None
    test_name: str | None = None
    test_digest: str | None = None


@dataclass(frozen=True)
class ModelOrigin:
    """What `refit` needs to fit saved models again.

    `stored_options` is the run's config as plain data, which `storage.index_schema.decode_origin_config` reads.
    A RunConfig could not keep the constraints on a plugin's metric, since a model file does not describe plugins.
    """

    data: DataSource
    stored_options: Mapping[str, Any]
    roles: "Roles | None"  # None in formats 1 and 2.
    split_version: int | None = (
        None  # In formats 1 and 2, which rules made the split that they did not store.
    )
