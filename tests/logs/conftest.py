import json

import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, *, lines=False):
        path = tmp_path / "log.json"
        if lines:
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1, ensure_ascii=False)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
