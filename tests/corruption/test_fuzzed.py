"""A reader either accepts a corrupt file or raises a short `InputError`. It never raises another exception."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from corruption.example_files import write_examples
from corruption.mutations import corrupt_content

from wandersplat import InputError

MAX_ERROR_LENGTH = 900
# The number of mutants of each example whose path starts with the key. Slow readers get fewer.
MUTANT_COUNT_BY_PREFIX = {
    "run/": 150,
    "mesh.": 12,
    "experiment.yaml": 30,
    "interiorgs/": 200,
    "sog/": 300,
    "scene.splat": 300,
    "split.parquet": 300,
    "episodes.json": 300,
    "ground.npz": 300,
    "results.json": 300,
    "scene_list.txt": 300,
    "manifest.csv": 300,
    "prompts.py": 300,
    "reply.msgpack": 300,
    "model.zip": 300,
}


@pytest.fixture(scope="module")
def reader_by_name(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("examples")):
        yield write_examples()


def replace_content(path, content):
    path.unlink()  # A reader may still have the previous file memory-mapped.
    path.write_bytes(content)


def count_rejected_mutants(path, read_file, mutant_count, rng):
    valid_content = path.read_bytes()
    read_file(path)
    rejected_count = 0
    try:
        for _ in range(mutant_count):
            replace_content(path, corrupt_content(path.name, valid_content, rng))
            try:
                read_file(path)
            except InputError as error:
                assert len(str(error)) < MAX_ERROR_LENGTH
                rejected_count += 1
    finally:
        replace_content(path, valid_content)  # Other examples depend on this file.
    read_file(path)
    return rejected_count


def test_every_example_is_fuzzed(reader_by_name):
    assert [name for name in reader_by_name if not name.startswith(tuple(MUTANT_COUNT_BY_PREFIX))] == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("prefix", "mutant_count"), MUTANT_COUNT_BY_PREFIX.items())
def test_corrupt_file_is_accepted_or_rejected_with_short_error(reader_by_name, prefix, mutant_count):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for name, read_file in reader_by_name.items():
        if name.startswith(prefix):
            rejected_count += count_rejected_mutants(Path(name), read_file, mutant_count, rng)
    assert rejected_count > 0
