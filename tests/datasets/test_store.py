import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pcgraph import datasets, io
from pcgraph.datasets import shards, store
from pcgraph.datasets.loader import DeviceClouds, Loader
from pcgraph.datasets.sources.base import Request
from pcgraph.errors import InputError
from samples import (
    TINY,
    Notes,
    all_points,
    resolved,
    splits_of,
    write_h5,
    write_release,
    write_scans,
)

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PCGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    return write_scans(tmp_path / "data", count=4)


@pytest.fixture
def prepared(data, monkeypatch):
    """Loads the data, and returns how many files that read."""
    reads, read = [], io.read
    monkeypatch.setattr(io, "read", lambda path, *rest: reads.append(path) or read(path, *rest))

    def count(**options):
        reads.clear()
        datasets.load(data, **options)
        return len(reads)

    return count


def test_only_what_changed_is_prepared_again(data, prepared):
    assert [prepared(), prepared(), prepared(points=9), prepared(up="y")] == [12, 0, 12, 12]
    changed, before = data / "ball/0.xyz", (data / "ball/0.xyz").stat()
    changed.write_text(changed.read_text().replace("1", "2"))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepared() == 1
    shutil.copy(changed, data / "ball/new.xyz")
    assert prepared() == 1
    changed.unlink()
    assert prepared() == 0
    copy = shutil.copytree(data, data.with_name("copy"))
    assert torch.equal(all_points(datasets.load(data)), all_points(datasets.load(copy)))


@pytest.mark.parametrize(
    ("name", "damage", "again"),
    [
        (shards.CLOUDS, lambda content: content[:-5] + b"wrong", 1),
        (shards.CLOUDS, lambda content: content[:-5], 1),
        (shards.CLOUDS, lambda content: content + b"half a cloud.", 0),
        (shards.CLOUDS, lambda content: b"", 12),
        (shards.INDEX_FILE, lambda content: content[:200], 12),
        (shards.INDEX_FILE, lambda content: content[:300] + b"wrong" + content[305:], 12),
    ],
)
def test_a_damaged_store_is_mended(data, cache, prepared, name, damage, again):
    expected = all_points(datasets.load(data))
    (path,) = cache.rglob(name)
    path.write_bytes(damage(path.read_bytes()))
    assert [prepared(), prepared()] == [again, 0]
    assert torch.equal(all_points(datasets.load(data)), expected)


def test_a_stopped_preparation_keeps_its_work(data, prepared, monkeypatch):
    def interrupted(work, jobs, small):
        yield from map(work, jobs[:5])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shards, "on_all_cores", interrupted)
        datasets.load(data)
    assert prepared() == 7


def test_several_may_prepare_at_once(data):
    with ThreadPoolExecutor(3) as pool:
        found = [*pool.map(datasets.load, [data] * 3), datasets.load(data)]
    assert all(torch.equal(all_points(other), all_points(found[0])) for other in found)


def test_old_clouds_are_dropped_without_harm_to_a_run_that_uses_them(data, cache):
    running = datasets.load(data, outliers="keep")  # so that the new clouds are of the same sizes
    expected, (path,) = all_points(running), cache.rglob(shards.CLOUDS)
    size = path.stat().st_size
    for file in data.rglob("*.xyz"):
        file.write_text(file.read_text().replace("1", "2"))
    assert not torch.equal(all_points(datasets.load(data, outliers="keep")), expected)
    assert path.stat().st_size <= size and torch.equal(all_points(running), expected)


def test_a_cache_that_cannot_be_written_costs_only_time(data, cache, monkeypatch):
    cache.write_text("not a folder")
    catalog = datasets.find_source(data).read(Request(progress=(notes := Notes())))
    assert len(catalog.store.read(range(12))[11]) > 40 and str(cache) in notes.text

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"Cannot write to .*cache.*No space"):
        datasets.load(data)


def test_a_large_store_reads_the_same_and_can_go_to_a_worker(data, monkeypatch):
    expected = all_points(datasets.load(data))
    monkeypatch.setattr(store, "_MAX_RESIDENT_BYTES", 0)
    large = datasets.load(data)
    for dataset in (large, large, pickle.loads(pickle.dumps(large))):
        assert torch.equal(all_points(dataset), expected)


def batches(data, seed=0, rank=0, world_size=1, **values):
    values = TINY | {"select": "final"} | values
    torch.manual_seed(seed)
    clouds = splits_of(data, **values).fit
    return list(Loader(clouds, resolved(**values), CPU, rank, world_size))


@pytest.mark.parametrize("sampling", ["fixed", "varied"])
def test_each_process_reads_only_its_share(data, monkeypatch, sampling):
    options = {"sampling": sampling, "augment": "scale,jitter,shuffle", "batch_size": 9}
    (whole,), asked, read = batches(data, **options), [], store.Store.read
    monkeypatch.setattr(
        store.Store, "read", lambda s, n, *a: asked.append(len(n)) or read(s, n, *a)
    )
    shares = [batches(data, rank=rank, world_size=2, **options)[0] for rank in range(2)]
    assert asked == [4, 5]
    torch.testing.assert_close(torch.cat([share.pos for share in shares]), whole.pos)


def test_a_set_that_stays_on_the_device_gives_the_same_batches(data, monkeypatch):
    (streamed,) = batches(data)
    monkeypatch.setattr(DeviceClouds, "_fits", lambda self: True)
    (resident,) = batches(data)
    torch.testing.assert_close((resident.pos, resident["y"]), (streamed.pos, streamed["y"]))


@pytest.mark.parametrize("sampling", ["fixed", "resampled"])
def test_fixed_and_resampled_points(tmp_path, sampling):
    data, options = write_release(tmp_path / "release"), {"augment": "none", "batch_size": 33}
    first, second = (batches(data, s, sampling=sampling, **options)[0].pos for s in range(2))
    same = torch.equal(first.flatten().sort()[0], second.flatten().sort()[0])
    assert len(first) == 33 * 32 and same == (sampling == "fixed")


def test_varied_sampling_spans_sizes_and_evenness(tmp_path):
    write_h5(tmp_path / "data/ply_data_train1.h5", [[0]], points=128)
    values = TINY | {"sampling": "varied", "points": 64, "select": "final"}
    clouds = splits_of(write_release(tmp_path / "data", train=3), **values).fit
    loader, stored = Loader(clouds, resolved(**values), CPU), clouds.read(range(4))
    drawn = [loader._resampled(stored) for _ in range(200)]

    sizes = torch.stack([batch.sizes for batch in drawn])
    assert 32 <= sizes[:, 3].min() < 36 and 76 < sizes[:, 3].max() <= 80
    assert torch.equal(sizes[:, 0], sizes[:, 3].clamp(max=40))  # a small cloud keeps what it has
    large = [batch.pos[batch.clouds.batch == 3] for batch in drawn]
    assert all(torch.isin(pos, stored.pos[-128:]).all() for pos in large)
    gaps = torch.stack([torch.pdist(pos).min() for pos in large if 56 <= len(pos) <= 64])
    assert gaps.min() > 0 and gaps.max() > 2 * gaps.min()
