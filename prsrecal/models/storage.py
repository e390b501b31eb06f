"""Save and load models as readable, versioned JSON."""

import hashlib
import json
import os
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from prsrecal._core.atomic_writes import as_path, write_atomically
from prsrecal._core.exceptions import InputError
from prsrecal.display.disclosure import MIN_COUNT, DisclosureRule
from prsrecal.models.migrations import migrate_model
from prsrecal.models.model_types import Model, ModelLike, as_model

FORMAT = "prsrecal-model"
VERSION = 2
MAX_BYTES = 256 * 2**20
"""The limit on file size, which bounds the memory that loading uses."""
MAX_DEPTH = 100
"""The limit on JSON nesting, which prevents a recursion error during validation."""


@cache
def _build_file_class() -> Any:
    """Build the pydantic class of a saved file on first use, to keep imports fast."""

    class ModelFile(BaseModel):
        model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

        format: Literal["prsrecal-model"]
        version: Literal[2]
        checksum: str
        model: Annotated[Model, Discriminator("kind")]

    return ModelFile


def build_json_schema() -> dict[str, Any]:
    """Build the JSON Schema of the current format, which docs/model.schema.json publishes."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | _build_file_class().model_json_schema(
        schema_generator=_StructureOnlySchemaGenerator
    )


class _StructureOnlySchemaGenerator(GenerateJsonSchema):
    """A schema generator that omits docstrings and field titles."""

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        """Return the JSON Schema for the dataclass `schema`, without its description."""
        definition = super().dataclass_schema(schema)
        definition.pop("description", None)
        return definition

    def field_title_should_be_set(self, schema: Any) -> bool:
        """Return False, so that no field of any `schema` gets a title."""
        return False


def save(model: ModelLike, path: str | os.PathLike[str], *, min_count: int = MIN_COUNT) -> None:
    """Write a model, or a result's model, to a JSON file atomically.

    The file holds the equation, its covariance and a record of the fit. It holds no person's
    record, unless the model was fitted with ``baseline="steps"``.

    Parameters
    ----------
    model : model or result
    path : str or path
    min_count : int
        The event count is omitted if there are fewer events or non-events than this.

    Examples
    --------
    >>> import prsrecal as pr
    >>> path = getfixture("tmp_path") / "model.json"
    >>> model = pr.BinaryModel.from_coefficients({"z": 0.5}, intercept=-3)
    >>> pr.save(model, path)
    >>> pr.load(path) == model
    True
    """
    model, rule = as_model(model), DisclosureRule(min_count)
    if (fit := model.fit) and fit.n and fit.events and not rule.allows_measures(fit.n, fit.events):
        model = replace(model, fit=replace(fit, n=rule.mask_small_count(fit.n), events=None))
    file = _build_file_class().model_construct(
        format=FORMAT, version=VERSION, checksum="", model=model
    )
    content = file.model_dump(mode="json")
    content["checksum"] = _compute_checksum(content["model"])
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    if _is_too_deep(content) or len(text.encode()) > MAX_BYTES:
        raise InputError(f"The model is too large or too deeply nested to be loaded from {path}.")
    with write_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def read_saved_model(path: str | os.PathLike[str]) -> Model:
    """Read the model that `save` wrote to `path`, in this or any earlier format version."""
    content = _read_json(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a model saved by prsrecal.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer release; this one reads up to "
            f"version {VERSION}. Upgrade prsrecal."
        )
    migrated_content = content
    if isinstance(version, int) and 0 < version < VERSION:
        migrated_content = content | {
            "version": VERSION,
            "model": migrate_model(content.get("model"), version),
        }
    try:
        file = _build_file_class().model_validate(migrated_content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{path} is damaged at {location}: {first_error['msg']}.") from error
    if file.checksum != _compute_checksum(content["model"]):
        raise InputError(
            f"{path} is damaged or was edited: it does not match its checksum. Save it again."
        )
    return file.model


def _read_json(path: str | os.PathLike[str]) -> Any:
    """Parse the JSON file at `path`, enforcing `MAX_BYTES` and `MAX_DEPTH`."""
    depth_message = f"{path} is nested more than {MAX_DEPTH} deep, which no saved model is."
    source = as_path(path)
    try:
        with source.open("rb") as file:
            raw_bytes = (
                b"" if os.fstat(file.fileno()).st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
            )
            if len(raw_bytes) > MAX_BYTES or (not raw_bytes and file.read(1)):
                raise OSError(f"it is over the limit of {MAX_BYTES // 2**20} MiB for a model")
        content = json.loads(raw_bytes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except RecursionError as error:
        raise InputError(depth_message) from error
    except ValueError as error:
        raise InputError(f"{path} is damaged or is not a saved model: {error}.") from error
    if _is_too_deep(content):
        raise InputError(depth_message)
    return content


def _is_too_deep(content: Any) -> bool:
    """Return whether the JSON value `content` is nested more than `MAX_DEPTH` levels deep."""
    containers = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_DEPTH):
        children: list[Any] = []
        for container in containers:
            children += container.values() if isinstance(container, dict) else container
        containers = [child for child in children if isinstance(child, dict | list)]
    return bool(containers)


def _compute_checksum(model: Any) -> str:
    """Hash the JSON value `model`, independently of whitespace, key order and number format."""
    values = json.loads(json.dumps(model), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
