"""Reading a job's JSON, within limits."""

import json
import mmap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ttbench.errors import InvalidInput, TooLarge
from ttbench.large_json import LazyArray, Source, lift_patterns, refuse_constant
from ttbench.models.jobs import JobRequest
from ttbench.validation import validate

Body = bytes | Path | dict[str, Any]  # the last is decoded already

MAX_BODY_BYTES = 128 * 2**20
# Parsed, a value or a container takes many times its bytes, so each has a limit of its own.
MAX_VALUES = 17_000_000
MAX_CONTAINERS = 200_000
MAX_KEYS = 1_000_000
MAX_KEYS_AN_OBJECT = 1000


class ValueCounter:
    """Counts a body's values as it arrives, to refuse it before anything is parsed."""

    def __init__(self) -> None:
        self._values = self._containers = self._keys = 0

    def add(self, chunk: bytes) -> None:
        self._values += chunk.count(b",")
        self._containers += chunk.count(b"[") + chunk.count(b"{")
        self._keys += chunk.count(b":")
        if self._keys > MAX_KEYS:
            raise TooLarge(f"the body has more than {MAX_KEYS:,} keys")
        if self._values > MAX_VALUES:
            raise TooLarge(f"the body has more than {MAX_VALUES:,} values")
        if self._containers > MAX_CONTAINERS:
            raise TooLarge(f"the body nests or lists over {MAX_CONTAINERS:,} arrays and objects")


def decode_job(body: Body) -> dict[str, Any]:
    """The body as a job's keys. A bare Spatter suite, or one bare case, becomes `cases`.

    The patterns of a body that is a file stay in it, as `LazyArray`s.
    """
    if isinstance(body, dict):
        return body
    arrays: dict[str, LazyArray] = {}
    try:
        text, arrays = _lifted(body) if isinstance(body, Path) else (body, {})
        hook = partial(_object, arrays)
        data = json.loads(text, parse_constant=refuse_constant, object_hook=hook)
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None
    except UnicodeDecodeError as error:
        which = "a byte" if arrays else f"byte {error.start}"
        raise InvalidInput(f"{which} is not UTF-8: save the file as UTF-8") from None
    except ValueError as error:
        cause = str(error).partition(" column " if arrays else ";")[0]  # lifting moves columns
        raise InvalidInput(f"not valid JSON: {cause.partition(';')[0]}") from None
    if isinstance(data, list):
        return {"cases": data}
    if not isinstance(data, dict):
        raise InvalidInput("send a job (a JSON object) or a Spatter suite (a JSON array)")
    is_case = any(key.lower().startswith("pattern") for key in data)
    if is_case and not data.keys() & JobRequest.model_fields.keys():
        return {"cases": [data]}
    return data


def amend(body: bytes, **keys: Any) -> bytes | dict[str, Any]:
    """The job with these keys set, but for those that are None. Objects are merged."""
    keys = {key: _given(value) if isinstance(value, dict) else value for key, value in keys.items()}
    if not (changes := _given(keys)):
        return body
    job = decode_job(body)
    for key, value in changes.items():
        both_objects = isinstance(value, dict) and isinstance(job.get(key), dict)
        job[key] = job[key] | value if both_objects else value
    return job


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, {})}


def read_request(body: Body) -> JobRequest:
    return validate(JobRequest, decode_job(body))


def _lifted(path: Path) -> tuple[bytes, dict[str, LazyArray]]:
    with path.open("rb") as file:
        source: Source = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if not (encoding := json.detect_encoding(source[:4])).startswith("utf-8"):
        source = str(source, encoding).encode()
    return lift_patterns(source, 0, len(source), least_bytes=0)


def _object(arrays: Mapping[str, LazyArray], keys: dict[str, Any]) -> dict[str, Any]:
    if len(keys) > MAX_KEYS_AN_OBJECT:  # validation would spend a kilobyte on each unknown key
        raise TooLarge(f"an object has more than {MAX_KEYS_AN_OBJECT:,} keys")
    if not arrays:
        return keys
    return {k: arrays.get(v, v) if isinstance(v, str) else v for k, v in keys.items()}
