"""Convert the manifest of a folder from an older format to the current format.

A *manifest* is the JSON file that describes a run or a certificate. No other module knows what
formats 1 and 2 looked like. `run_manifest` and `certificate_manifest` take the parsed JSON and its
format's version, and return JSON of the newest format. Nothing on disk changes.

Those formats stored warnings (*cautions*) and notes only as sentences. So this is also the only
module that reads genbound's own sentences to decide anything, and the wordings that it looks for
can never change.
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
_BUILT_IN_NETWORKS = ("cnn", "cnn-wide", "fcnn", "lenet", "scattering")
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
        # Today "spec" holds the user's options. Format 1 had them under "identity" and "analysis".
        identity = stored["identity"]
        settings = identity["settings"]
        spec = settings | stored["analysis"]
        spec |= {name: identity[name] for name in ("draw_labels", "keep_scores")}
        # An exact run trains on all 2ⁿ splits. Other runs had their count only in the plan's file.
        if settings["exact"]:
            spec["splits"] = 2 ** min(settings["n"], 64)
        stored = stored | identity | {"spec": spec}
    stored = _with_typed_cautions(stored)
    # The built-in networks were tuned on MNIST, which today's format records.
    if _is_built_in_network(stored["learner"] or {}) and stored["data_name"] in _MNIST_NAMES:
        stored["developed_on_rows"] = "yes"
    return stored


def certificate_manifest(stored: Json, version: int) -> Json:
    """Return certificate.json in the newest format."""
    if version > 2:
        return stored
    stored = _with_typed_cautions(stored)
    identity, network = stored["identity"], stored.get("network") or {}
    if version == 1:
        # The featurizer turns columns into numbers. An unfinished folder has none yet, so resuming
        # must fit it as format 1 did, with each text as a category.
        stored["text_as_categories"] = True
    if version == 1 and network:
        preprocessing = network.pop("preprocessing")
        columns = preprocessing["columns"]
        network["featurizer"] = None if columns is None else _featurizer(columns)
        network["target_scale"] = preprocessing["target_centre"], preprocessing["target_spread"]
    # A network's certificate adds random noise to the weights, and holds only if every weight gets
    # noise. Format 1 did not check that, and it is certain only for a built-in network (a preset).
    if network and not stored["counts"].pop("noise_checked", False) and not network["preset"]:
        stored["cautions"].append(msgspec.to_builtins(_NOISE_UNCHECKED))
    # On MNIST, format 2 paid for the tuning of the default settings by dividing delta, the chance
    # that the bound fails, by 10³⁰. The reports of such certificates must still show that.
    charged = any("10³⁰" in note for note in (stored.get("result") or {}).get("notes", ()))
    if charged:
        stored["search_charge"] = _SEARCH_CHARGE
    if identity.get("recipe") or _is_built_in_network(identity["model"]):
        if charged or stored["data_name"] in _MNIST_NAMES:
            stored["developed_on_rows"] = "yes"
        elif network.get("shape") in ([1, 28, 28], [784]):
            stored["developed_on_rows"] = "perhaps"
    return stored


def is_unrecorded_report(name: str, content: bytes) -> bool:
    """Return whether a file looks like a report from formats 1 and 2, which recorded no hashes."""
    if name == "report.html":
        return b'<meta name="generator" content="genbound">' in content[:200]
    if name == "summary.json":
        return b'  "heldout_guarantee": ' in content or b'  "data_fingerprint": ' in content
    columns = content.partition(b"\n")[0].decode(errors="replace").split(",")
    return name == "rows.csv" and columns[:3] == _ROW_COLUMNS[:3] and {*columns} <= {*_ROW_COLUMNS}


def _is_built_in_network(fingerprint: Json) -> bool:
    """Return whether a learner's fingerprint names a built-in network that was tuned on MNIST."""
    return fingerprint.get("network") in _BUILT_IN_NETWORKS


def _featurizer(columns: list[Json]) -> Json:
    """Return today's JSON for the rules that turn columns into numbers, from format 1's list."""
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
    """Return the manifest with its warnings as records, and a note that the checks were older."""
    cautions = [_typed_caution(caution) for caution in stored["cautions"]]
    return stored | {"cautions": msgspec.to_builtins(cautions), "rows_checked": False}


def _typed_caution(caution: Json) -> WrittenCaution:
    """Return a warning that was stored as a sentence, as a record.

    Today's class of warning with the same name decides how the record affects the guarantee, and
    whether its message may quote a row of the data. So a class may declare that it quotes no row
    only if its sentences in formats 1 and 2 quoted none either.
    """
    name, kind = caution["name"], KINDS.get(caution["name"], Caution)
    message = caution["message"].replace(", too little to put the guarantee in doubt", "")
    share = _copied_share(caution) if name == "duplicate_rows" else None
    return WrittenCaution(name, message, kind.effect, share, kind.may_quote_row, kind.gist)


def _copied_share(caution: Json) -> float | None:
    """Return the share of the rows that are copies, as a stored warning of duplicates states it.

    None means that the share is unknown, and the result then states no guarantee.
    """
    counted = re.search(r"an earlier row recur in ([\d,]+) of ([\d,]+)", caution["message"])
    if counted:
        copies, rows = (int(count.replace(",", "")) for count in counted.groups())
        return copies / rows
    # This share was rounded. If the exact share put the guarantee in doubt, the rounded share is
    # not used, since it could be small enough to restore the guarantee.
    stated = re.search(r"by up to about ([\d.e-]*\d)", caution["message"])
    return float(stated[1]) if stated and not caution["doubts_guarantee"] else None
