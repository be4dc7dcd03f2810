"""Times the language server on disco.disco: from an edit to its diagnostics, and from an edit to the answer to a request.

    python benches/editor.py target/release/discoc
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SPEC = Path(__file__).resolve().parent.parent / "operators" / "disco.disco"
DOCUMENT = {"uri": SPEC.as_uri()}
SHAPE = "// shape: --grid 128x128 --fields 2 --boundary wall\n"
EDITS = {
    "sound": ("", ""),
    "half typed": ("as stem |> act", "as stem |> conv("),
    "wrong shape in the operator": ("width = 8", "width = 6"),
    "wrong shape in the head": ("theta(bound: 2)", "linear(2)"),
    "too deep for the grid": ("depth = 4", "depth = 8"),
    "patch does not divide the grid": ("patch = 16", "patch = 48"),
}


class Server:
    def __init__(self, discoc: str) -> None:
        process = subprocess.Popen([discoc, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout
        self.version = 0
        self.ask("initialize", {"capabilities": {}})
        self.send("textDocument/didOpen", {"textDocument": {**DOCUMENT, "languageId": "disco", "version": 0, "text": ""}})

    def send(self, method: str, params: Any, **more: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.input.flush()

    def wait_for(self, is_it: Callable[[dict[str, Any]], bool]) -> None:
        while True:
            length = int(self.output.readline().split()[1])
            self.output.readline()
            if is_it(json.loads(self.output.read(length))):
                return

    def ask(self, method: str, params: Any) -> None:
        self.send(method, params, id=1)
        self.wait_for(lambda message: "id" in message)

    def time(self, text: str, feature: str) -> float:
        """Milliseconds from a new text to the feature's answer."""
        position = {"line": text[: text.index("as lift")].count("\n"), "character": 12}
        params = {
            "textDocument": DOCUMENT,
            "position": position,
            "range": {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}},
            "options": {"tabSize": 4, "insertSpaces": True},
        }
        self.version += 1
        start = time.perf_counter()
        self.send("textDocument/didChange", {"textDocument": {**DOCUMENT, "version": self.version}, "contentChanges": [{"text": text}]})
        if feature == "diagnostics":
            self.wait_for(lambda message: message.get("params", {}).get("version") == self.version)
        else:
            self.ask(f"textDocument/{feature}", params)
        return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("discoc")
    parser.add_argument("--repeats", type=int, default=11)
    args = parser.parse_args()
    server = Server(args.discoc)
    features = ["diagnostics", "hover", "completion", "definition", "inlayHint", "formatting"]
    print(f"{'median ms':48}" + "".join(f"{feature:>12}" for feature in features))
    for shape, comment in [("named shape", SHAPE), ("no shape", "")]:
        for case, (old, new) in EDITS.items():
            text = comment + SPEC.read_text()
            assert old in text
            times = [[server.time(text.replace(old, new), feature) for _ in range(args.repeats)] for feature in features]
            print(f"{shape + ', ' + case:48}" + "".join(f"{statistics.median(each):12.0f}" for each in times), flush=True)


if __name__ == "__main__":
    main()
