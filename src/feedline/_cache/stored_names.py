"""What release 0.1.0 called feedline's own classes and their attributes.

The key of a function that captures a dataset holds these names. So whatever is moved, renamed or added inside a dataset
needs a line here, or that function's caches are built again.
"""

from typing import Any

_MODULES = {
    f"feedline.{package}.{name}": f"feedline.{stored}.{name}"
    for package, stored, names in (
        ("_ops", "_pipeline", "collate fields maps reader skipping"),
        ("_engine", "_pipeline", "batching"),
        ("_text", "_pipeline.tokens", "budget pad tokenize tokenizer varlen"),
        ("_indexed", "_pipeline.tokens", "packing"),
        ("_cache", "_pipeline.tokens", "lengths"),
        ("_cache", "_pipeline.stored", "cached measured passes table"),
        ("_streams", "_pipeline.streams", "generated mixed packing reading stage"),
    )
    for name in names.split()
} | {
    "feedline._indexed.buckets": "feedline._pipeline.tokens.budget",
    "feedline._indexed.mix": "feedline._pipeline.mixing",
    "feedline._ops.chain": "feedline._pipeline.reader",
    "feedline._ops.root": "feedline.vision._root",
    "feedline._streams.buffered": "feedline._pipeline.streams.pooled",
    "feedline._streams.mapped": "feedline._pipeline.streams.chunked",
}
_CLASSES = {
    "Filter": ("feedline._pipeline.maps", "Verdict"),
    "OnePerPart": ("feedline._pipeline.stream", "_OnePerPart"),
    "Predicate": ("feedline._pipeline.maps", "Verdict"),
    "PythonEncoder": ("feedline._pipeline.tokens.tokenizer", "_Slow"),
    "RustEncoder": ("feedline._pipeline.tokens.tokenizer", "_Fast"),
    "Shuffling": ("feedline._pipeline.streams.pooled", "Buffered"),
    "_OpenIterators": ("feedline._pipeline.streams.generated", "_Live"),
}
_ATTRIBUTES: dict[str, dict[str, str | None]] = {
    "DataFile": {"_last_unchanged": None},
    "FileSet": {"_doubted": None},
    "FromBlocks": {"used": None},
    "FromPlan": {"used": None},
    "Generated": {"iterators": "live"},
    "Lengths": {"stored_pass": None},
}
"""None leaves out an attribute that follows from the others."""
_ADDED = {
    **dict.fromkeys(("Budget", "Truncate"), ("other_keys", "fields")),
    **dict.fromkeys(("SplitPacked", "WholePacked"), ("_keep",)),
    **dict.fromkeys(("Mix", "Mixed"), ("later", "tag")),
    "Files": ("_split",),
    "FileList": ("_classes", "_columns", "_suffix"),
    "ImageFolder": ("_classes",),
    **dict.fromkeys(("Arrow", "Parquet"), ("arrays",)),
    "Jsonl": ("field",),
    "Pad": ("fields",),
    "WholePacking": ("keep",),
}
"""The attributes of later options, which are left out while they are empty."""


def stored_name(module: str, name: str | None) -> tuple[str, str | None]:
    """The module and qualified name of a class or a function."""
    if module.startswith("feedline.") and name in _CLASSES:
        return _CLASSES[name]
    return _MODULES.get(module, module), name


def stored_attributes(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    if not (cls.__module__.startswith("feedline.") and (cls.__name__ in _ATTRIBUTES or cls.__name__ in _ADDED)):
        return attributes
    unused = {name: None for name in _ADDED.get(cls.__name__, ()) if not attributes.get(name)}
    renamed = _ATTRIBUTES.get(cls.__name__, {}) | unused
    return {stored: item for name, item in attributes.items() if (stored := renamed.get(name, name))}
