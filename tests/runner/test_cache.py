import os
import shutil
from multiprocessing import get_context

import pytest

from opgauge_runner import cache
from opgauge_runner.revisions.sources import locate, obtain
from opgauge_runner.scoring.scorer import Scorer


@pytest.fixture
def cache_of_4000_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OPGAUGE_CACHE_GB", "0.000004")
    yield tmp_path
    cache.let_go()


def test_the_cache_drops_what_was_used_longest_ago_but_nothing_in_use(cache_of_4000_bytes):
    def built(key):
        return cache.made_once("builds", key, lambda folder: (folder / "library").write_bytes(bytes(1500)))

    entries = {key: built(key) for key in ("used again", "idle", "in use")}
    assert all(folder.exists() for folder in entries.values())
    cache.let_go()
    for age, key in enumerate(("idle", "used again", "in use")):
        os.utime(entries[key] / ".complete", (100 - age, 100 - age))
    built("used again")
    cache.let_go()
    built("in use")
    cache.trim()
    assert [key for key, folder in entries.items() if folder.exists()] == ["used again", "in use"]


def test_scores_are_held_to_the_caches_cap(cache_of_4000_bytes):
    outdated = cache.growing("scores", "an earlier method")
    (outdated / "scores.sqlite").write_bytes(bytes(5000))
    cache.let_go()
    Scorer().close()
    cache.trim()
    assert not outdated.exists()


def library(key="key"):
    return cache.made_once("builds", key, lambda folder: (folder / "library").write_bytes(b"right" * 300))


DAMAGE = {
    "cut short": lambda folder: (folder / "library").write_bytes(b"ri"),
    "overwritten": lambda folder: (folder / "library").write_bytes(b"wrong" * 300),
    "deleted": lambda folder: (folder / "library").unlink(),
    "list of files": lambda folder: (folder / ".files").write_bytes(b"\xff["),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again_with_a_note(cache_of_4000_bytes, damage):
    folder = library()
    os.utime(folder / "library", (1, 1))  # as when a CI system restores its cache, which is no damage
    cache.repairs()
    assert (library(), cache.repairs()) == (folder, [])
    DAMAGE[damage](folder)
    assert (library() / "library").read_bytes() == b"right" * 300
    assert "builds/key was damaged" in cache.repairs()[0]


def test_a_file_in_an_entrys_place_and_an_unreadable_size_do_no_harm(cache_of_4000_bytes):
    (library("other") / ".complete").write_bytes(b"\xff")
    (cache.cache_folder("builds") / "key").write_text("")
    assert (library() / "library").exists()


def test_compiled_kernels_are_dropped_only_if_they_changed_between_runs(cache_of_4000_bytes):
    def opened():
        return cache.made_once("jit", "key", lambda folder: None)

    for compiled in (b"first", b"second"):
        (opened() / "kernel").write_bytes(compiled)
        cache.seal(cache.cache_folder("jit") / "key")
        assert (opened() / "kernel").read_bytes() == compiled
    (opened() / "kernel").write_bytes(b"sec")
    assert not (opened() / "kernel").exists()


def test_a_damaged_mirror_is_cloned_again(cache_of_4000_bytes, repository):
    repository.commit("first")
    mirror = locate(repository.path.as_uri())
    for damage in (lambda: shutil.rmtree(mirror / "objects" / "pack"), (mirror / "HEAD").unlink):
        damage()
        repository.commit()
        assert (obtain(locate(repository.path.as_uri()), "main").root / "kernels.py").read_text() == "first"


def test_no_lock_file_outlasts_its_use(cache_of_4000_bytes):
    for name in ("killed.lock", "earlier.use"):
        (cache.cache_folder("builds") / name).touch()
    for key in "abcdef":
        library(key)
        cache.let_go()
    assert sorted(entry.name for entry in cache.cache_folder("builds").iterdir()) == ["e", "f"]


def test_an_entry_that_several_processes_want_is_made_once(cache_of_4000_bytes):
    def want():
        for key in range(40):
            cache.made_once("wheels", str(key), lambda folder: os.write(made, f"{folder.name} ".encode()))

    made = os.open(cache_of_4000_bytes / "made", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    processes = [get_context("fork").Process(target=want) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    os.close(made)
    assert [process.exitcode for process in processes] == [0] * 4
    assert sorted(map(int, (cache_of_4000_bytes / "made").read_text().split())) == list(range(40))
