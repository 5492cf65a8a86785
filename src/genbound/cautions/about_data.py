"""Define the warnings about how the data was read.

A field named `example` or `examples` holds a piece of the user's data, already shortened and
quoted, such as "Column 'age' has 'n/a' in line 7".
"""

from genbound.cautions import Caution, Effect, ShareableCaution


class EncodingGuessed(Caution, frozen=True):
    """Text was not UTF-8. `files` names the files, where a folder of them was read."""

    encoding: str
    files: str = "the file"
    text = """The text in {self.files} is not UTF-8, and its encoding was guessed to be
        {self.encoding}, which is for Western European languages. For any other language, set
        --encoding: for example cp1251, cp932 or gb18030."""


class PossibleTotals(Caution, frozen=True):
    """The last row is named like a total, but does not add up."""

    example: str
    text = "The last row, {self.example}, was read as data. Delete it if it holds totals."


class InfiniteValues(Caution, frozen=True):
    """A column of numbers holds an infinity."""

    example: str
    text = """{self.example}, and most learners refuse infinite values. Empty such cells to make
        them missing values."""


class MixedColumn(Caution, frozen=True):
    """A column holds mostly numbers, and was read as text."""

    example: str
    numbers: int
    values: int
    gist = "A column mixes numbers and text."
    text = """{self.example}, so it was read as text, though {self.numbers:,} of its {self.values:,}
        values are numbers. If they should all be numbers, correct or empty the other cells."""


class TaskGuessed(Caution, frozen=True):
    """Numeric labels could be classes or measurements."""

    task: str
    other_task: str
    distinct: int
    lowest: float
    highest: float
    gist = "Whether this is classification or regression was guessed."
    text = """The labels are {self.distinct:,} distinct numbers from {self.lowest:g} to
        {self.highest:g}, so the task was guessed to be {self.task}. If that is wrong, set
        task='{self.other_task}' (--task {self.other_task})."""


class ManyClasses(ShareableCaution, frozen=True):
    """The classes have fewer than two rows each, on average."""

    classes: int
    rows: int
    text = """There are {self.classes:,} classes in {self.rows:,} rows, so most held-out rows have a
        class that the learner never saw. Check y (--target) and task= (--task)."""


class SimilarLabels(Caution, frozen=True):
    """Labels that look alike were kept as separate classes."""

    example: str
    gist = "Some labels differ only in how they are written."
    text = """Some labels differ only by case, spaces or a final point, and count as separate
        classes: {self.example}. If they mean the same, spell them alike."""


class SimilarCodes(SimilarLabels, frozen=True):
    """Labels such as 250.1 and 250.10 were kept as separate classes."""

    name = "similar_labels"
    text = """{self.example}, and the same number with other zeros above it. They count as separate
        classes. If they mean the same, spell them alike, or set --task regression."""


class MergedLabels(SimilarLabels, frozen=True):
    """Labels that differ only by stray spaces were taken for one class."""

    label: str
    name = "similar_labels"
    text = """{self.example}, which was counted as the class {self.label!r}. If it is another class,
        give it another name."""


class ImagesLeftOut(Caution, frozen=True):
    """A folder holds images that cannot be decoded."""

    examples: str
    text = """Some images were left out, since genbound does not read their format: {self.examples}.
        To include them, convert them to PNG or JPEG."""


class DarkImages(ShareableCaution, frozen=True):
    """Images of 16 bits use only the low end of their range."""

    text = """The 16-bit images use at most 12 of their bits, so they are nearly black in 8 bits.
        Scale them yourself, and pass them as an array or an NPZ file."""


class RandomTransform(ShareableCaution, frozen=True):
    """A PyTorch data set gives another item each time that one is read."""

    effect = Effect.WITHHOLDS
    text = """Two reads of the same item differ, so the data set has a random transform. genbound
        reads each item once. So the held-out rows are transformed too, no training is augmented
        afresh, and the run will not repeat or resume. Move the augmentation into the learner."""


class NotPublishedSet(ShareableCaution, frozen=True):
    """A local copy of a named data set is not the published one."""

    title: str
    reason: str
    text = """This is not the published training set of {self.title}: {self.reason}. Do not report
        the results as results on {self.title}."""


class TunedOnTheseRows(ShareableCaution, frozen=True):
    """The rows helped to choose the recipe that is now judged on them."""

    effect = Effect.WITHHOLDS
    text = """These are MNIST's test images, on which genbound's recipe and the preset scattering
        were tuned, so they are not new to those. Use other images, or a recipe of your own."""
