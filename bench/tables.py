"""Markdown tables, printed a row at a time."""


def table_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table_head(*cells: str) -> None:
    print()
    table_row(*cells)
    table_row(*["---"] * len(cells))
