"""What a user can say about how a file is to be read."""

from dataclasses import dataclass

from genbound.data.dataset import TaskKind


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line flag of the same name. None means detect."""

    target: str | None = None
    groups: str | None = None
    task: TaskKind | None = None
    id_column: str | None = None
    ignore: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None  # "day" or "month", whichever comes first
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1, as editors and spreadsheets do; 0 for none
    image_size: int | None = None
