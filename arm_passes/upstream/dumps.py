"""Holds back the intermediate files of a lowering that may yet be dropped."""

import copy
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from arm_passes.upstream.arm import TAG


@contextmanager
def collecting_dumps(compile_spec: Any) -> Iterator[tuple[Any, dict[str, bytes]]]:
    """Yields a spec to lower with, and a dict that holds its files by name afterwards."""
    files: dict[str, bytes] = {}
    if not compile_spec.path_for_intermediates:
        yield compile_spec, files
        return
    with tempfile.TemporaryDirectory() as folder:
        yield copy.copy(compile_spec).dump_intermediate_artifacts_to(folder), files
        files |= {each.name: each.read_bytes() for each in Path(folder).iterdir() if each.is_file()}


def write_dumps(files: dict[str, bytes], compile_spec: Any, partition: ExportedProgram) -> None:
    """Writes the files of a dry run. Their names hold the partition's tag, which may have changed since."""
    tags = (node.meta.get(TAG) for node in partition.graph.nodes if node.op == "call_function")
    tag = Counter(filter(None, tags)).most_common(1)[0][0] if files else ""
    for name, data in files.items():
        (folder := Path(compile_spec.path_for_intermediates)).mkdir(parents=True, exist_ok=True)
        data = re.sub(rb"(?<=_)tag\d+(?=_)", tag.encode(), data) if name.startswith("desc") else data
        (folder / re.sub(r"(?<=_)tag\d+(?=_)", tag, name)).write_bytes(data)
