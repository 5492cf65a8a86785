"""Turn the manifest of a folder in an older format into today's.

Each function takes the parsed JSON and its format's version, and returns JSON of the newest format.
Nothing on disk is changed. Warnings were once stored only as sentences, so they are read here.
"""

import re
from typing import Any

Json = dict[str, Any]

_SEARCH_CHARGE = 10**30
_ROW_COLUMNS = [
    "row", "id", "label", "usual_prediction", "train_loss", "heldout_loss", "times_trained",
    "times_heldout", "memorization", "p_value", "flagged", "suspect", "label_quality",
    "suggested_label", "exposure", "exposed", "carried_state",
]  # fmt: skip
_NETWORK_PRESETS = ("cnn", "cnn-wide", "fcnn", "lenet", "scattering")


def run_manifest(stored: Json, version: int) -> Json:
    """Return run.json in the newest format."""
    if version == 1:
        identity = stored["identity"]
        settings = identity["settings"]
        spec = settings | stored["analysis"]
        spec |= {name: identity[name] for name in ("draw_labels", "keep_scores")}
        if settings["exact"]:  # The other sizes are in the plan alone.
            spec["splits"] = 2 ** min(settings["n"], 64)
        stored = stored | identity | {"spec": spec}
    if version <= 2:
        stored = _with_typed_cautions(stored)
        if _is_network_preset(stored["learner"] or {}) and stored["data_name"] == "mnist":
            stored["developed_on_rows"] = "yes"
    return stored


def certificate_manifest(stored: Json, version: int) -> Json:
    """Return certificate.json in the newest format."""
    if version > 2:
        return stored
    stored, identity = _with_typed_cautions(stored), stored["identity"]
    # Format 2 divided δ by 10³⁰ on rows that it knew as MNIST's. Its ledgers still show that.
    charged = any("10³⁰" in note for note in (stored.get("result") or {}).get("notes", ()))
    if charged:
        stored["search_charge"] = _SEARCH_CHARGE
    if identity.get("recipe") or _is_network_preset(identity["model"]):
        shape = (stored.get("network") or {}).get("shape")
        if charged or stored["data_name"] == "mnist":
            stored["developed_on_rows"] = "yes"
        elif shape in ([1, 28, 28], [784]):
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
    return fingerprint.get("network") in _NETWORK_PRESETS


def _with_typed_cautions(stored: Json) -> Json:
    cautions = [_typed_caution(caution) for caution in stored["cautions"]]
    return stored | {"cautions": cautions, "rows_checked": False}


def _typed_caution(caution: Json) -> Json:
    """Return a stored warning with the doubt that format 2 took it to cast."""
    if caution["name"] in ("id_column", "target_in_features", "random_transform"):
        return caution | {"doubts_guarantee": True}
    if caution["name"] != "duplicate_rows":
        return caution
    message = caution["message"].replace(", too little to put the guarantee in doubt", "")
    caution = caution | {"message": message}
    if counted := re.search(r"an earlier row recur in ([\d,]+) of ([\d,]+)", message):
        copies, rows = (int(count.replace(",", "")) for count in counted.groups())
        return caution | {"copied_share": copies / rows, "doubts_guarantee": False}
    if stated := re.search(r"by up to about ([\d.e-]*\d)", message):
        return caution | {"copied_share": float(stated[1])}
    return caution
