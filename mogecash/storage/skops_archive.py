"""Reads a skops file as inert data, and joins such files, without skops, whose import loads all of scikit-learn.

No type that a file names is imported or called. A file that names any type but those listed here is left to skops.
"""

import json
from collections.abc import Mapping
from io import BytesIO
from itertools import count
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from mogecash.storage.files import JsonObject

_SCHEMA_FILE = "schema.json"
_PROTOCOL = 2  # The only version of skops's format that is read here.
_HEADER_KEYS = ("protocol", "_skops_version")
_NUMPY_SCALAR_TYPES = "numpy.bool numpy.float32 numpy.float64 numpy.int32 numpy.int64"
_TYPE_NAMES_BY_LOADER = {
    "DefaultDictNode": "collections.defaultdict",
    "DictNode": "builtins.dict",
    "DTypeNode": "numpy.dtype",
    "JsonNode": "builtins.str",
    "ListNode": "builtins.list",
    "NdArrayNode": f"numpy.ndarray {_NUMPY_SCALAR_TYPES}",
    "ObjectNode": (
        "lightgbm.basic.Booster lightgbm.sklearn.LGBMClassifier lightgbm.sklearn.LGBMRegressor "
        "sklearn.linear_model._logistic.LogisticRegression sklearn.linear_model._ridge.Ridge "
        "sklearn.neural_network._multilayer_perceptron.MLPClassifier "
        "sklearn.neural_network._stochastic_optimizers.AdamOptimizer sklearn.preprocessing._label.LabelBinarizer "
        "sklearn.preprocessing._label.LabelEncoder sklearn.svm._classes.LinearSVC "
        "sklearn.tree._classes.DecisionTreeClassifier"
    ),
    "RandomStateNode": "numpy.random.mtrand.RandomState",
    "TreeNode": "sklearn.tree._tree.Tree",
    "TupleNode": "builtins.tuple",
    "TypeNode": f"builtins.str collections.OrderedDict {_NUMPY_SCALAR_TYPES}",
}
_KNOWN_NODE_TYPES = frozenset(
    (loader, type_name) for loader, names in _TYPE_NAMES_BY_LOADER.items() for type_name in names.split()
)


class ObjectState(NamedTuple):
    """An object that was not constructed: its `class_name`, and its `attributes` by name."""

    class_name: str
    attributes: dict[str, Any]


class SkopsValue(NamedTuple):
    """A stored value: its `node` in a file's schema, that file's `header`, and the content of its `arrays` by name."""

    node: JsonObject
    header: JsonObject
    arrays: Mapping[str, bytes]

    def get_item(self, key: str) -> "SkopsValue":
        """Return the value of `key` in this dictionary."""
        return self._replace(node=self.node["content"][key])

    def decode_data(self) -> Any:
        """Return this value as dictionaries, lists, arrays and ObjectStates. What only fitting needs is None."""
        return self._decode_node(self.node)

    def _decode_node(self, node: JsonObject) -> Any:
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(node["content"])
            case "ListNode" | "TupleNode":
                return list(map(self._decode_node, node["content"]))
            case "DictNode":
                return {key: self._decode_node(item) for key, item in node["content"].items()}
            case "NdArrayNode":
                return np.lib.format.read_array(BytesIO(self.arrays[node["file"]]), allow_pickle=False)
            case "ObjectNode" | "TreeNode":
                return ObjectState(node["__class__"], self._decode_node(node["content"]))
        return None


def read_archive(content: bytes) -> SkopsValue | None:
    """Return the value in the skops file `content`, or None if it has another protocol or a type that is not listed."""
    node_types = set()

    def record_node_type(node: JsonObject) -> JsonObject:
        if "__loader__" in node:
            node_types.add((node["__loader__"], f"{node['__module__']}.{node['__class__']}"))
        return node

    with ZipFile(BytesIO(content)) as archive:
        root = json.loads(archive.read(_SCHEMA_FILE), object_hook=record_node_type)
        header = {key: root.pop(key) for key in _HEADER_KEYS}
        if header["protocol"] != _PROTOCOL or not node_types <= _KNOWN_NODE_TYPES:
            return None
        arrays = {name: archive.read(name) for name in archive.namelist() if name.endswith(".npy")}
    return SkopsValue(root, header, arrays)


def write_dictionary(values: Mapping[str, SkopsValue]) -> bytes:
    """Return a skops file that holds a dictionary of `values`, which may come from different files."""
    # skops takes nodes with the same id for one object, so the ids of different files must not coincide.
    unused_ids = count(1)
    arrays: dict[str, bytes] = {}

    def make_node(loader: str, class_name: str, **fields: Any) -> JsonObject:
        names = {"__class__": class_name, "__module__": "builtins", "__loader__": loader}
        return names | fields | {"__id__": next(unused_ids)}

    def assign_node_ids(value: SkopsValue) -> JsonObject:
        new_ids: dict[int, int] = {}

        def assign_node_id(node: JsonObject) -> JsonObject:
            if "__loader__" not in node:
                return node
            node["__id__"] = new_ids.setdefault(node["__id__"], next(unused_ids))
            if "file" in node:
                array_name = f"{node['__id__']}.npy"
                arrays[array_name] = value.arrays[node["file"]]
                node["file"] = array_name
            return node

        return json.loads(json.dumps(value.node), object_hook=assign_node_id)

    key_types = make_node("ListNode", "list", content=[make_node("TypeNode", "str") for _ in values])
    items = {key: assign_node_ids(value) for key, value in values.items()}
    root = make_node("DictNode", "dict", content=items, key_types=key_types)
    header = next(iter(values.values())).header
    content = BytesIO()
    with ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(name, array)
        archive.writestr(_SCHEMA_FILE, json.dumps(root | header))
    return content.getvalue()
