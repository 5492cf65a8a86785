"""Reduce Python values to forms that can be stored and compared.

`describe` gives a learner's fingerprint. A run's folder stores the fingerprint, and resumes only
with a learner that has the same one. `hypothesis_digest` tells whether two trainings gave the same
model. Folders store both results, so any change to what these functions return stops existing
folders from resuming rightly.
"""

import copyreg
import enum
import functools
import hashlib
import json
import logging
import math
import random
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.errors import GenboundError
from genbound.learners.inspection import (
    class_members,
    function_parts,
    has_learned_state,
    instructions,
    is_estimator,
    is_user_code,
    learned_state,
)

THREAD_PARAMETERS = ("n_jobs", "nthread", "nthreads", "num_thread", "num_threads", "thread_count")
_WITHOUT_EFFECT = {*THREAD_PARAMETERS, "pre_dispatch", "verbose", "verbosity", "verbose_interval"}
_LONGEST_SPELLED_OUT = 100
# These are seeded anew for each training, so their present state says nothing.
_GLOBAL_GENERATORS = (vars(random)["_inst"], vars(np.random.mtrand)["_rand"])


def describe(value: object) -> Any:
    """Return JSON values that identify what `value` does, and are the same in any process.

    The user's own functions and classes are described by their code and by all that they hold.
    A library's are described by their names.

    Examples:
        >>> describe({"depth": np.int64(3), "limit": math.inf})
        {'depth': 3, 'limit': {'float': 'inf'}}
    """
    try:
        return _Describer().describe(value)
    except Exception as error:
        raise GenboundError(
            f"Cannot make a fingerprint, which tells one run from another ({error}). Name the "
            "learner yourself with learner_id= / --learner-id, and change the name whenever "
            "you change the learner."
        ) from error


def _text(description: Any) -> str:
    """Return a description as JSON text, with its keys sorted."""
    return json.dumps(description, sort_keys=True)


def _hash(description: Any) -> str:
    """Return the SHA-256 of a description, which stands in for one that is too long to store."""
    return hashlib.sha256(_text(description).encode()).hexdigest()


def _library_name(code: Any) -> str:
    """Return a library's name for some code, without private modules, which often move."""
    public = [part for part in str(code.__module__).split(".") if not part.startswith("_")]
    return ".".join([*public, code.__qualname__])


class _Describer:
    """Describes one value and all that it holds.

    The describer remembers what it has met, so that a cycle ends and repeated code is described
    only once.
    """

    def __init__(self) -> None:
        self._open: list[int] = []  # the ids of the values that are being described
        self._code_seen: list[Any] = []

    def describe(self, value: Any) -> Any:
        """Return the description of any value. A number or a text is its own description."""
        if isinstance(value, enum.Enum):
            name = f"{type(value).__name__}.{value.name}"
            return {"enum": name, "is": self.describe(value.value)}
        if isinstance(value, np.bool_ | np.str_) or (
            isinstance(value, np.number) and value.dtype.kind != "m" and value.itemsize <= 8
        ):
            value = value.item()
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or isinstance(value, int | str):
            return value
        # A value that holds itself is described by how many levels up it was met.
        if id(value) in self._open:
            return {"cycle": len(self._open) - self._open.index(id(value))}
        self._open.append(id(value))
        description = self._compound(value)
        self._open.pop()
        return description

    def _compound(self, value: Any) -> Any:
        """Return the description of a value that may hold other values."""
        if isinstance(value, dict | MappingProxyType):
            if not all(isinstance(key, str) for key in value):
                return {"items": self.describe(list(value.items()))}
            return _shortened({key: self.describe(value[key]) for key in sorted(value)})
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self.describe(value._asdict())
        if isinstance(value, list | tuple):
            return _shortened([self.describe(item) for item in value])
        if isinstance(value, set | frozenset):
            return {"set": _shortened(sorted(map(self._set_member, value), key=_text))}
        if isinstance(value, bytes | bytearray):
            return {"bytes": hashlib.sha256(value).hexdigest()}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if sparse.issparse(value):
            return {"sparse": list(value.shape), "sha256": hypothesis_digest(value).hex()}
        if isinstance(value, pd.DataFrame):
            columns = [self.describe(column) for _, column in value.items()]
            return {"frame": list(value.shape), "sha256": _hash(columns)}
        if isinstance(value, pd.Series | pd.Index):
            index = value.index if isinstance(value, pd.Series) else None
            parts = [value.name, index, value.to_numpy()]
            return {"column": str(value.dtype), "sha256": _hash(self.describe(parts))}
        if isinstance(value, FunctionType | type):
            return self._code(value)
        if isinstance(value, CodeType):
            shape = [value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_names]
            body = [value.co_code, value.co_exceptiontable, value.co_consts, value.co_freevars]
            return _hash(self.describe([shape, body]))
        if isinstance(value, MethodType):
            return {"method": self.describe(value.__func__), "of": self.describe(value.__self__)}
        if isinstance(value, functools.partial):
            parts_of = {"partial": value.func, "arguments": value.args, "keywords": value.keywords}
            return self.describe(parts_of)
        if isinstance(value, ModuleType):
            return {"module": value.__name__}
        if is_estimator(value):
            return self._estimator(value)
        return self._instance(value)

    def _set_member(self, value: Any) -> Any:
        """Return a description of a set's member that the set's order cannot affect."""
        seen = list(self._code_seen)
        description = self.describe(value)
        self._code_seen = seen
        return description

    def _array(self, array: Any) -> Any:
        """Return a NumPy array's shape and type, with a hash of its content."""
        if array.dtype.names:  # field by field, since the padding between fields is arbitrary
            return self.describe({name: array[name] for name in array.dtype.names})
        if array.dtype.hasobject:
            digest = _hash(self.describe(array.tolist()))
        else:
            digest = hashlib.sha256(array.tobytes()).hexdigest()
        return {"array": list(array.shape), "dtype": str(array.dtype), "sha256": digest}

    def _code(self, code: FunctionType | type) -> Any:
        """Return the description of a function or a class, with the values that it depends on.

        A library's code is described by its name, and the user's by its content. `parts` holds what
        a function uses besides its arguments: its defaults, closure, globals and attributes. A
        library's function has parts only if it wraps a function or was made inside one, since it
        may then hold the user's values. `_imported_neighbours` gives the content of the files that
        the function's body imports from its own folder.
        """
        is_own = is_user_code(code)
        parts = function_parts(code) if isinstance(code, FunctionType) else {}
        if not is_own and not parts:
            return _library_name(code)
        if code in self._code_seen:
            return {"name": code.__name__, "same_as": self._code_seen.index(code)}
        self._code_seen.append(code)
        found: dict[str, Any] = {"name": code.__name__ if is_own else _library_name(code)}
        if isinstance(code, enum.EnumType):
            found["members"] = list(code.__members__.values())
        elif isinstance(code, type):
            found |= {"bases": code.__bases__, "members": class_members(code)}
        elif is_own:
            found |= {"code": code.__code__, "imports": _imported_neighbours(code)}
        return self.describe({kind: part for kind, part in (found | parts).items() if part})

    def _estimator(self, estimator: Any) -> Any:
        """Return an estimator's class and parameters, with a hash of anything it has learned."""
        parameters = estimator.get_params(deep=False)
        found = {
            "class": self.describe(type(estimator)),
            "parameters": {
                name: self.describe(parameters[name])
                for name in sorted(parameters.keys() - _WITHOUT_EFFECT)
            },
        }
        # `set_output` stores its choice here, and not among the parameters.
        if output := getattr(estimator, "__dict__", {}).get("_sklearn_output_config"):
            found["output"] = self.describe(output)
        if has_learned_state(estimator):
            found["fitted"] = _hash(self.describe(learned_state(estimator)))
        return found

    def _instance(self, value: Any) -> Any:
        """Return the description of any other object, mostly from what `copy` would copy."""
        cls = type(value)
        if any(value is generator for generator in _GLOBAL_GENERATORS):
            return "the global generator"
        if isinstance(value, logging.Logger):
            return "a logger"
        if isinstance(value, PurePath | np.dtype | range | slice | complex):
            return {cls.__name__: str(value)}
        if cls.__module__.startswith("scipy.stats") and hasattr(value, "dist"):
            law = {"distribution": value.dist.name, "arguments": value.args, "keywords": value.kwds}
            return self.describe(law)
        if cls.__module__.startswith("torch") and hasattr(value, "detach"):
            tensor = value.detach().cpu()
            if str(tensor.dtype) == "torch.bfloat16":  # NumPy has no such type
                return {"bfloat16": self.describe(tensor.float().numpy())}
            return self.describe(tensor.numpy())
        wrapped = getattr(value, "__wrapped__", None)  # functools.cache, for example, sets this
        if isinstance(wrapped, FunctionType) and not is_user_code(cls):
            return self.describe(wrapped)
        # The copy protocol lists an object's state, also where that is kept outside __dict__.
        reducer = copyreg.dispatch_table.get(cls)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)  # pickle protocol 4
        if isinstance(reduced, str):
            return f"{getattr(value, '__module__', None) or cls.__module__}.{reduced}"
        build, arguments = reduced[:2]
        state, items, pairs = (*reduced[2:], None, None, None)[:3]
        found = {
            "class": cls,
            "arguments": [argument for argument in arguments if argument is not cls],
            "state": state,
            "items": [*(items or ()), *(pairs or ())],
        }
        if is_user_code(cls) and isinstance(build, FunctionType) and is_user_code(build):
            found["built_by"] = build
        described = {kind: self.describe(part) for kind, part in found.items()}
        return {kind: part for kind, part in described.items() if part not in (None, [])}


def _shortened(items: list[Any] | dict[str, Any]) -> Any:
    """Return a short list or dictionary as it is, and a long one as its length and hash."""
    if len(items) <= _LONGEST_SPELLED_OUT:
        return items
    return {"length": len(items), "sha256": _hash(items)}


def _imported_neighbours(function: FunctionType) -> dict[str, bytes]:
    """Return the content of each file that a function imports from its own file's folder."""
    file = function.__globals__.get("__file__")
    if not file:
        return {}
    paths = {
        step.argval: Path(file).parent / f"{step.argval.replace('.', '/')}.py"
        for step in instructions(function.__code__)
        if step.opname == "IMPORT_NAME"
    }
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


def hypothesis_digest(value: object) -> bytes:
    """Return a hash of 32 bytes that is the same for equal values.

    1 equals 1.0 here, -0.0 equals 0.0, and NaN equals NaN.
    """
    kind, content = _canonical(value)
    return hashlib.sha256(kind.encode() + b":" + content).digest()


def _canonical(value: Any) -> tuple[str, bytes]:
    """Return the kind of a value, and bytes that all equal values of that kind share."""
    if value is None:
        return "none", b""
    if isinstance(value, str):
        return "text", value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return "bytes", value
    if isinstance(value, list | tuple):
        return "sequence", b"".join(map(hypothesis_digest, value))
    if isinstance(value, set | frozenset):
        return "set", b"".join(sorted(map(hypothesis_digest, value)))
    if isinstance(value, dict):
        return "mapping", b"".join(sorted(map(hypothesis_digest, value.items())))
    if sparse.issparse(value):
        matrix = sparse.csr_matrix(value, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        parts = (value.shape, matrix.indptr, matrix.indices, matrix.data)
        return "sparse", hypothesis_digest(parts)
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, complex):
        return _canonical(value.real if value.imag == 0 else ("complex", value.real, value.imag))
    if isinstance(value, Number) and hasattr(value, "as_integer_ratio"):
        try:
            return "number", b"%x/%x" % value.as_integer_ratio()
        except (OverflowError, ValueError):  # infinite or NaN
            return "number", str(value).encode()
    if hasattr(value, "__array__"):
        return _canonical_array(np.asarray(value))
    raise GenboundError(
        f"hypothesis() returned a {type(value).__name__}, which cannot be compared between "
        "trainings. Return numbers, strings, arrays, or tuples of them."
    )


def _canonical_array(array: Any) -> tuple[str, bytes]:
    """Return an array's kind and bytes, which are alike for equal numbers of any type."""
    if array.dtype.kind in "mM":
        return f"{array.dtype}{array.shape}", array.tobytes()
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        return _canonical(array.tolist())
    numbers = array.astype(np.float64) + 0.0  # the sum turns -0.0 into 0.0
    if array.dtype.kind in "iu" and (np.abs(numbers) >= 2**53).any():
        return _canonical(array.tolist())  # floats would merge neighbouring integers
    numbers[np.isnan(numbers)] = np.nan
    return f"array{array.shape}", numbers.tobytes()
