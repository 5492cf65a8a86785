"""Turn the manifest of a folder in an older format into today's.

No other module knows what formats 1 and 2 looked like. `run_manifest` and `certificate_manifest`
take the parsed JSON and its format's version, and return JSON of the newest format. Nothing on disk
changes.

Those formats stored warnings and notes only as sentences. So this is also the one module that reads
genbound's own sentences to decide anything, and the wordings that it looks for can never change.
"""

import re
from typing import Any

import msgspec

from genbound.cautions import Caution, Effect, WrittenCaution
from genbound.cautions.kinds import KINDS

Json = dict[str, Any]

_SEARCH_CHARGE = 10**30
_MNIST_NAMES = ("mnist", "mnist (not the published set)")
_ROW_COLUMNS = [
    "row", "id", "label", "usual_prediction", "train_loss", "heldout_loss", "times_trained",
    "times_heldout", "memorization", "p_value", "flagged", "suspect", "label_quality",
    "suggested_label", "exposure", "exposed", "carried_state",
]  # fmt: skip
_NETWORK_PRESETS = ("cnn", "cnn-wide", "fcnn", "lenet", "scattering")
_NOISE_UNCHECKED = WrittenCaution(
    "noise_unchecked",
    "The version that made this certificate did not check that the noise reaches every weight that "
    "the network uses. If the network reads weights from a list, a closure or a copy, the bound is "
    "false. Repeat the command that made the certificate, to have that checked.",
    Effect.WITHHOLDS,
    may_quote_row=False,
)


def run_manifest(stored: Json, version: int) -> Json:
    """Return run.json in the newest format."""
    if version > 2:
        return stored
    if version == 1:
        # Format 1 had no spec. Its options were spread over the identity and the analysis.
        identity = stored["identity"]
        settings = identity["settings"]
        spec = settings | stored["analysis"]
        spec |= {name: identity[name] for name in ("draw_labels", "keep_scores")}
        if settings["exact"]:  # The other sizes are in the plan alone.
            spec["splits"] = 2 ** min(settings["n"], 64)
        stored = stored | identity | {"spec": spec}
    stored = _with_typed_cautions(stored)
    if _is_network_preset(stored["learner"] or {}) and stored["data_name"] in _MNIST_NAMES:
        stored["developed_on_rows"] = "yes"
    return stored


def certificate_manifest(stored: Json, version: int) -> Json:
    """Return certificate.json in the newest format."""
    if version > 2:
        return stored
    stored = _with_typed_cautions(stored)
    identity, network = stored["identity"], stored.get("network") or {}
    if version == 1:
        # An unfinished folder has no featurizer yet, so resuming must fit one as format 1 did.
        stored["text_as_categories"] = True
    if version == 1 and network:
        preprocessing = network.pop("preprocessing")
        columns = preprocessing["columns"]
        network["featurizer"] = None if columns is None else _featurizer(columns)
        network["target_scale"] = preprocessing["target_centre"], preprocessing["target_spread"]
    # Format 1 did not check the noise, which is known to reach every weight only of a preset.
    if network and not stored["counts"].pop("noise_checked", False) and not network["preset"]:
        stored["cautions"].append(msgspec.to_builtins(_NOISE_UNCHECKED))
    # Format 2 divided δ by 10³⁰ on rows that it knew as MNIST's. Its ledgers still show that.
    charged = any("10³⁰" in note for note in (stored.get("result") or {}).get("notes", ()))
    if charged:
        stored["search_charge"] = _SEARCH_CHARGE
    if identity.get("recipe") or _is_network_preset(identity["model"]):
        if charged or stored["data_name"] in _MNIST_NAMES:
            stored["developed_on_rows"] = "yes"
        elif network.get("shape") in ([1, 28, 28], [784]):
            stored["developed_on_rows"] = "perhaps"
    return stored


def is_unrecorded_report(name: str, content: bytes) -> bool:
    """Return whether a file is one that formats 1 and 2 wrote, when no hashes were recorded."""
    if name == "report.html":
        return b'<meta name="generator" content="genbound">' in content[:200]
    if name == "summary.json":
        return b'  "heldout_guarantee": ' in content or b'  "data_fingerprint": ' in content
    columns = content.partition(b"\n")[0].decode(errors="replace").split(",")
    return name == "rows.csv" and columns[:3] == _ROW_COLUMNS[:3] and {*columns} <= {*_ROW_COLUMNS}


def _is_network_preset(fingerprint: Json) -> bool:
    """Return whether a learner's fingerprint is that of a preset that was developed on MNIST."""
    return fingerprint.get("network") in _NETWORK_PRESETS


def _featurizer(columns: list[Json]) -> Json:
    """Return the featurizer that format 1 stored as a list of columns."""
    return {
        "names": [column["name"] for column in columns],
        "rules": [
            {"type": "categories", "position": place, "values": column["categories"], "gap": None}
            for place, column in enumerate(columns)
            if "categories" in column
        ],
        "centre": [column["centre"] for column in columns if "centre" in column],
        "spread": [column["spread"] for column in columns if "spread" in column],
        "for_certificate": True,
    }


def _with_typed_cautions(stored: Json) -> Json:
    """Return the manifest with its warnings as records, marked as not from today's checks."""
    cautions = [_typed_caution(caution) for caution in stored["cautions"]]
    return stored | {"cautions": msgspec.to_builtins(cautions), "rows_checked": False}


def _typed_caution(caution: Json) -> WrittenCaution:
    """Return a warning that was stored as a sentence, as a record.

    The record takes its effect, and whether it may be shared, from today's kind of the same name.
    So a kind may become shareable only if its sentences in formats 1 and 2 quoted no row either.
    """
    name, kind = caution["name"], KINDS.get(caution["name"], Caution)
    message = caution["message"].replace(", too little to put the guarantee in doubt", "")
    share = _copied_share(caution) if name == "duplicate_rows" else None
    return WrittenCaution(name, message, kind.effect, share, kind.may_quote_row, kind.gist)


def _copied_share(caution: Json) -> float | None:
    """Return the share of copies that a stored warning states.

    None means that the share is unknown, and the copies then always withhold the guarantee.
    """
    counted = re.search(r"an earlier row recur in ([\d,]+) of ([\d,]+)", caution["message"])
    if counted:
        copies, rows = (int(count.replace(",", "")) for count in counted.groups())
        return copies / rows
    # The stated share is rounded, so it must not lift a doubt that the exact one cast.
    stated = re.search(r"by up to about ([\d.e-]*\d)", caution["message"])
    return float(stated[1]) if stated and not caution["doubts_guarantee"] else None
