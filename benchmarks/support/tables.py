"""Markdown tables."""


def print_table(headers, rows):
    for cells in [headers, ["---"] * len(headers), *rows]:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
