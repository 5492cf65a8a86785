"""Define the warnings that the rows depend on each other, or that a feature holds the label."""

import textwrap
from typing import Annotated

from msgspec import Meta

from genbound.cautions import Caution, Effect, ShareableCaution

# The columns of an array have only their places for names.
ColumnNames = Annotated[tuple[str | int, ...], Meta(min_length=1)]


class _Dependence(Caution, frozen=True):
    """A kind derives from this class if it is a sign that rows are not independent draws."""

    effect = Effect.DEPENDENT_ROWS
    overrule = "state --independent-rows (independent_rows=True)"


class _InColumns(ShareableCaution, frozen=True):
    """A kind derives from this class if it names columns."""

    columns: ColumnNames

    @property
    def where(self) -> str:
        """This phrase names the columns in a sentence, as in "columns 'a', 'b'"."""
        names = textwrap.shorten(", ".join(map(repr, self.columns)), 200, placeholder=" and more")
        return f"column {names}" if len(self.columns) == 1 else f"columns {names}"


class DuplicateRows(_Dependence, frozen=True):
    """Rows recur, outside one group, more often than chance explains.

    Attributes:
        copies: the number of rows that repeat an earlier row.
        rows: the number of all rows.
        examples: the positions of the first few copies, as text.
        copied_share: the share of the rows, or of the groups, that the copies make up.
    """

    copies: int
    rows: int
    examples: str
    copied_share: float
    gist = "Some rows are copies, and fall on both sides of a split. Remove them, or use --groups."
    text = """{self.copies:,} of {self.rows:,} rows repeat an earlier row ({self.examples}; counted
        from 0), which chance does not explain. Copies fall on both sides of a split, and can lower
        a held-out loss from 0 to 1 by about {self.copied_share:.2g}. Remove the copies of one
        record, or put them in one group with --groups (groups=). If they are separate records,
        {self.overrule}."""


class PossibleGroups(_Dependence, _InColumns, frozen=True):
    """Rows that share a value, such as a patient's ID, are alike."""

    text = """Rows that share a value of {self.where} are more alike than chance allows. If they
        come from one source, such as a patient, they fall on both sides of a split and make the
        held-out loss too low. Keep them together with --groups {self.columns[0]} (groups=). If new
        rows will come from these same sources, {self.overrule}."""


class TimeOrder(_Dependence, _InColumns, frozen=True):
    """Rows that are near in time are alike.

    Attributes:
        tested_forward: whether the run has `--time`, and so has taken the remedy already.
    """

    tested_forward: bool = False
    text = """The rows are in time order by {self.where}, and neighbours in time are more alike than
        chance allows. Random splits mix past and future, so later rows may fare far worse than
        held-out ones. {self.remedy} If the date is only an attribute, such as a birth date,
        {self.overrule}."""

    @property
    def remedy(self) -> str:
        """This sentence says how to get a figure for later rows."""
        if self.tested_forward:
            return "Go by this run's loss on later rows."
        return (
            f"Test on later rows with measure --time {self.columns[0]} (time=), or keep long "
            "periods together with --groups (groups=)."
        )


class TimeColumn(_InColumns, frozen=True):
    """A learner without labels models a time, though the rows show no dependence along it."""

    text = """A date or time seems to be among the features, in {self.where}. Rows that are near in
        time are not alike, but the learner models the time too, so later rows may get a far higher
        loss than held-out ones. Unless you mean to model it, remove it from X (--ignore), or give
        it to measure --time (time=)."""


class IdColumn(_Dependence, _InColumns, frozen=True):
    """Rows whose IDs are near each other are alike."""

    text = """Rows with neighbouring IDs in {self.where} are more alike than chance allows. The IDs
        may follow time order, a shared source or a target, so new rows may fare far worse than
        held-out ones. Keep IDs out of X (--id-column), and keep rows of one source or period
        together with --groups (groups=). If the column is an ordinary feature, {self.overrule}."""


class IdAmongFeatures(_InColumns, frozen=True):
    """A feature is an ID, but the rows show no dependence along it."""

    name = "id_column"
    text = """A row's ID seems to be among the features, in {self.where}. Rows with near IDs are
        not alike, but a learner can memorize rows by it. Move it to the index (--id-column)."""


class LineOrder(_Dependence, ShareableCaution, frozen=True):
    """Neighbouring lines are alike, and no column says why."""

    text = """Neighbouring lines of the table are far more alike than lines picked at random. They
        may be in time order, or come from one source, such as a patient, and new rows may then fare
        far worse than held-out ones. Give a column that names the source to --groups (groups=), or
        a column of times to measure --time (time=). If independent rows were merely sorted,
        {self.overrule}."""


class NearCopies(_Dependence, ShareableCaution, frozen=True):
    """Many rows lie much nearer to another row than independent rows would."""

    text = """Many rows are near-copies of others, or interpolated between them. Such rows fall on
        both sides of a split, and make the held-out loss too low. If they were oversampled, as by
        SMOTE, give the original rows, and oversample inside the learner. If they come from one
        source, such as a patient, name it in a column, and give that to --groups (groups=). If new
        rows will come from these same sources, {self.overrule}."""


class TargetInFeatures(_InColumns, frozen=True):
    """A feature holds the label."""

    effect = Effect.WITHHOLDS
    text = """The label can be read off {self.where} in every row, so the learner is given the
        answer. Remove that from X (--ignore)."""
