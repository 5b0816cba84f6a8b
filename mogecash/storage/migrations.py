"""Brings the content of formats 1 and 2 up to date as it is read, before a schema checks it.

Nothing on disk is changed. Later formats need no migration, since the schemas have defaults for the keys they lack.
"""

import io
import json
import math
from dataclasses import replace
from typing import TYPE_CHECKING
from zipfile import ZipFile

from mogecash.config.run_config import RunConfig
from mogecash.storage.files import JsonObject
from mogecash.storage.front import DECIMALS
from mogecash.storage.run_schema import RunMetadata

if TYPE_CHECKING:
    from mogecash.data.roles import Roles
    from mogecash.data.splits import Split
    from mogecash.data.table import Table
    from mogecash.models.metadata import BundleMetadata

# The defaults of the releases that wrote formats 1 and 2.
_SENSITIVE_NAMES = ("sex", "gender", "race", "ethnicity")
_DEFAULT_MIN_ROWS = 30
_MAX_UNBINNED_VALUES = 10


def migrate_run(content: JsonObject) -> JsonObject:
    """Return the `content` of an old run.json in the current format."""
    roles = {"merged": {}, "proxies": {}} | content["roles"]
    return content | _migrate_origin(content) | {"roles": roles}


def migrate_front(content: JsonObject, metadata: RunMetadata) -> JsonObject:
    """Return the `content` of an old front.json in the current format. `metadata` describes its run."""
    class_sizes = {
        split_name: list(map(sum, table["sizes"])) for split_name, table in content["cells"].items()
    }
    negative_count, positive_count = class_sizes["val"]
    row_count = negative_count + positive_count
    target = metadata.roles.target
    return content | {
        "models": [_migrate_result(result, class_sizes) for result in content["models"]],
        "reference": _migrate_result(content["reference"], class_sizes),
        "incumbent": _migrate_result(content["incumbent"], class_sizes) if content["incumbent"] else None,
        "metrics": [*content["metrics"], "selection_rate"],
        "labels": [target.unfavorable, target.favorable],
        "stated": True,
        "constant": {
            "accuracy": max(negative_count, positive_count) / row_count,
            "balanced_accuracy": 0.5,
            "average_precision": positive_count / row_count,
        },
        "min_rows": metadata.config.min_rows,
    }


def migrate_index(content: JsonObject) -> JsonObject:
    """Return the `content` of an old index.json in the current format."""
    schema = content["schema"]
    features = []
    value_formats = {}
    for name, categories, convention in zip(
        schema["names"], schema["categories"], schema["notations"], strict=True
    ):
        is_numeric = categories is None
        value_formats[name] = _build_value_format(convention if is_numeric else None)
        features.append(
            {
                "name": name,
                "categories": categories or [],
                "notation": value_formats[name] if is_numeric else None,
            }
        )
    groupings = [
        grouping | {"notation": value_formats[grouping["name"]]} for grouping in content["groupings"]
    ]
    return content | {
        "schema": {"features": features},
        "groupings": groupings,
        "origin": _migrate_origin(content["origin"]),
    }


def migrate_fits(content: bytes) -> bytes:
    """Return the skops file `content`, with each object of our classes replaced by a dictionary of its state."""
    migrated = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old_archive, ZipFile(migrated, "w") as new_archive:
        for name in old_archive.namelist():
            member = old_archive.read(name)
            if name == "schema.json":
                member = json.dumps(json.loads(member, object_hook=_migrate_skops_node)).encode()
            new_archive.writestr(name, member)
    return migrated.getvalue()


def rebuild_roles_and_split(
    metadata: "BundleMetadata", config: RunConfig, table: "Table"
) -> tuple["Roles", "Split"]:
    """Return the roles and the split that the old models in `metadata` were fitted with, which they did not store.

    They are derived from the run's `config` and its training `table`, by the rules of the old release.
    """
    from mogecash.data.splits import make_split

    roles = _rebuild_roles(metadata, config, table)
    duplicate_roles = roles
    if metadata.origin.split_version == 1:
        # Format 1 counted rows as duplicates only if their groups matched too.
        duplicate_roles = replace(roles, features=(*roles.features, *roles.protected, *roles.audit))
    fold_count = config.folds or (1 if "complexity" in config.objectives else None)
    split = make_split(
        roles.compute_strata(table),
        duplicate_roles.compute_blocks(table),
        config.test_size,
        fold_count,
        config.seed,
    )
    return roles, split


def _rebuild_roles(metadata: "BundleMetadata", config: RunConfig, table: "Table") -> "Roles":
    from mogecash.data.roles import Roles

    requested_protected = tuple(map(table.find_column_name, config.protected))
    requested_audit = tuple(map(table.find_column_name, config.audit or ()))
    other_options = filter(None, (*config.drop, *config.keep, config.incumbent, config.group_by))
    assigned_names = {
        metadata.target.name,
        *requested_protected,
        *requested_audit,
        *map(table.find_column_name, other_options),
    }
    unassigned_names = [name for name in table.names if name not in assigned_names]

    detected_names = _detect_sensitive_names(unassigned_names)
    protected = requested_protected or tuple(detected_names[:1])
    audit = requested_audit
    if config.audit is None:
        audit = tuple(name for name in unassigned_names if name in detected_names and name not in protected)
    sensitive_names = (*protected, *audit)

    input_names = [table.find_column_name(feature.name) for feature in metadata.schema.features]
    group_by: str | None
    if config.group_by:
        group_by = table.find_column_name(config.group_by)
    else:
        group_by = _detect_subject_column(
            table, [name for name in unassigned_names if name not in input_names]
        )
    return Roles(
        target=metadata.target,
        protected=protected,
        audit=audit,
        features=tuple(name for name in input_names if name not in sensitive_names),
        excluded_columns={},
        group_by=group_by,
        incumbent=None,
        binned_columns=tuple(
            name
            for name in sensitive_names
            if table[name].value_format and len(table[name].counts) > _MAX_UNBINNED_VALUES
        ),
    )


def _detect_sensitive_names(names: list[str]) -> list[str]:
    """Return those of `names` that the old releases took for sensitive columns, in their order of preference."""
    from mogecash.data.table import normalize_column_name

    sensitive_names = [name for name in names if normalize_column_name(name) in _SENSITIVE_NAMES]
    return sorted(sensitive_names, key=lambda name: _SENSITIVE_NAMES.index(normalize_column_name(name)))


def _detect_subject_column(table: "Table", names: list[str]) -> str | None:
    """Return the identifier among `names` whose values repeat in `table` and are the most numerous, or None."""
    from mogecash.data import identifiers

    distinct_row_count = int(table.compute_row_ids(table.names).max()) + 1
    id_names = [
        name
        for name in names
        if identifiers.has_id_name(name)
        and identifiers.get_identifier_reason(name, table[name], distinct_row_count)
        and len(table[name].counts) < min(distinct_row_count, table[name].counts.sum())
    ]
    return max(id_names, key=lambda name: len(table[name].counts), default=None)


def _migrate_result(result: JsonObject, class_sizes: dict[str, list[int]]) -> JsonObject:
    """Return an old model's `result` in the current format. `class_sizes` counts both labels in each split."""
    metric_values = dict(result["figures"])
    standard_errors = {}
    for split_name, selected_counts in result["selected"].items():
        negative_count, positive_count = class_sizes[split_name]
        selection_rate = sum(map(sum, selected_counts)) / (negative_count + positive_count)
        metric_values[split_name] = metric_values[split_name] | {
            "selection_rate": round(selection_rate, DECIMALS)
        }
        if precision := metric_values[split_name].get("average_precision"):
            standard_error = math.sqrt(precision * (1 - precision) / positive_count)
            standard_errors[split_name] = {"average_precision": standard_error}
    joint_counts = result["with_incumbent"]
    pairing = {"test": {"both": joint_counts}} if joint_counts else {}
    return result | {"figures": metric_values, "errors": standard_errors, "paired": pairing}


def _build_value_format(convention: str | None) -> JsonObject:
    # These models read 12% as 12, and took the century of a two-digit year from the clock at the time.
    return {"way": convention or "point", "last_year": 2075, "percent": 1}


def _migrate_skops_node(node: JsonObject) -> JsonObject:
    """Return a `node` of a skops schema as a dictionary node if it is an object of ours, and else unchanged."""
    from mogecash.storage.step_schema import STEP_NAME_KEY

    if not (node.get("__loader__") == "ObjectNode" and node["__module__"].startswith("mogecash.")):
        return node
    state = node["content"]
    if node["__module__"].startswith("mogecash.learners."):
        string_type = {"__class__": "str", "__module__": "builtins"}
        class_name = {"__loader__": "JsonNode", "content": json.dumps(node["__class__"]), "is_json": True}
        state["content"][STEP_NAME_KEY] = string_type | class_name
        state["key_types"]["content"].append(string_type | {"__loader__": "TypeNode"})
    return node | state | {"__id__": node["__id__"]}


def _migrate_origin(content: JsonObject) -> JsonObject:
    """Return the options, the data source and the split version of an old run.json or origin, `content`."""
    from mogecash.config.builder import get_implied_options

    options = dict(content["settings"])
    split_version = options.pop("split", 1)
    options |= get_implied_options(options["preset"], options["method"])
    options["ge"] = ("variation=codon",) if options["preset"] else ()
    if options["min_rows"] == _DEFAULT_MIN_ROWS:
        options["min_rows"] = None
    return {"settings": options, "data": content["data"], "twins": split_version}
