"""What a command would print."""

import html
import json
from collections.abc import Iterator, KeysView
from typing import Any


class Report:
    """It shows as the command's text, and `report[key]` reads what the command prints with `--json`."""

    def __init__(self, text: str, as_json: str) -> None:
        self.text = text.rstrip("\n")
        self.json: dict[str, Any] = json.loads(as_json)

    def __getitem__(self, key: str) -> Any:
        return self.json[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.json)

    def keys(self) -> KeysView[str]:
        """Those of its JSON."""
        return self.json.keys()

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"


class Scores(Report):
    """What came of `Model.evaluate`. `nrmse` and `persistence`, which is that of standing still, are by frames ahead."""

    def __init__(self, nrmse: dict[int, float], persistence: dict[int, float], text: str, as_json: str) -> None:
        super().__init__(text, as_json)
        self.nrmse = nrmse
        self.persistence = persistence

    def _repr_html_(self) -> str:
        scores = [(ahead, error, self.persistence.get(ahead, float("nan"))) for ahead, error in self.nrmse.items()]
        rows = "".join(f"<tr><th>t+{ahead}</th><td>{error:.2e}</td><td>{still:.2e}</td></tr>" for ahead, error, still in scores)
        table = f"<table><tr><th>NRMSE</th><th>predicted</th><th>last frame repeated</th></tr>{rows}</table>"
        # NRMSE flatters a field with a large mean, and the text says so.
        is_open = any(system["large_mean"] for system in self["systems"])
        return f"{table}<details{' open' * is_open}><summary>All scores</summary>{super()._repr_html_()}</details>"
