"""The last release's own client against today's gateway, and its batch results under today's client."""

import json
import os

from tests.support.last_release import released_tree

LINES = ['"one"', '{"id": "b", "prompt": "two"}', '{"messages": [{"role": "user", "content": "three"}]}']
BATCH = ("ask", "--model", "echo", "--batch", "lines.jsonl", "--output", "results.jsonl", "--resume")


def test_a_batch_that_it_began_is_resumed(mortise, echo):
    old_code = os.pathsep.join(
        str(released_tree() / folder) for folder in ("cli/src", "libs/common/src", "libs/grammar/src")
    )
    results = mortise.folder / "results.jsonl"
    mortise.save("lines.jsonl", "\n".join(LINES))
    assert "fetch" not in mortise("--help", PYTHONPATH=old_code).out
    assert mortise(*BATCH, PYTHONPATH=old_code).status == 0
    kept = "".join(results.read_text().splitlines(keepends=True)[:2])
    results.write_text(kept)
    echo.reset()

    assert mortise(*BATCH).status == 0

    assert echo.asked == ["three"]
    assert results.read_text().startswith(kept)
    assert [json.loads(line)["answer"] for line in results.read_text().splitlines()] == ["ONE", "TWO", "THREE"]
