from genbound.cli import main
from genbound.execution.supervisor import supervised


def command() -> None:
    supervised(main)


if __name__ == "__main__":
    command()
