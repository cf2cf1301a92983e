"""Getting a benchmark into the cache: download, unpack, arrange and verify."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from czsl_models.data.benchmarks.catalogue import BENCHMARKS, Benchmark, BenchmarkCounts
from czsl_models.data.benchmarks.download import download
from czsl_models.data.benchmarks.layout import METADATA, PAIR_FOLDER, picture_folders, read_benchmark
from czsl_models.data.cache import cache_folder
from czsl_models.data.files.archive import unpack
from czsl_models.data.findings import Findings, printable
from czsl_models.errors import InputError, suggest
from czsl_models.io.checksums import digest
from czsl_models.io.files import atomic

logger = logging.getLogger(__name__)

MISSING_SHARE = 0.01  # of the listed pictures: UT-Zappos is reported to lack one


def fetch(name: str, sources: Sequence[str] = ()) -> Path:
    """Return the root of a verified copy. Any `sources`, files or addresses, replace the published addresses."""
    if name not in BENCHMARKS:
        raise InputError(f"there is no benchmark {name!r}. {suggest(name, BENCHMARKS)}")
    benchmark = BENCHMARKS[name]
    for source in sources:
        if not _is_address(source) and not (Path(source).is_file() and os.access(source, os.R_OK)):
            raise InputError(f"--from {source!r} is neither a readable file nor an http or https address.")
    with cache_folder("benchmarks", name) as folder:
        if benchmark.root.exists():
            _verify(benchmark, benchmark.root, f"Delete {benchmark.root} and get it again.")
        else:
            archives = {
                source: _local_archive(source, folder / "downloads") for source in sources or benchmark.addresses
            }
            _install(benchmark, archives, folder)
        shutil.rmtree(folder / "downloads", ignore_errors=True)
    return benchmark.root


def _is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _local_archive(source: str, downloads: Path) -> Path:
    if not _is_address(source):
        return Path(source)
    target = downloads / f"{digest(source.encode())[:16]}.download"
    download(source, target)
    return target


def _install(benchmark: Benchmark, archives: dict[str, Path], folder: Path) -> None:
    with TemporaryDirectory(".partial", ".", folder) as scratch, atomic(benchmark.root) as root:
        for source, archive in archives.items():
            try:
                unpack(archive, Path(scratch))
            except InputError as error:
                if _is_address(source):  # resuming would only keep the damage
                    archive.unlink()
                raise InputError(f"{printable(source)} is refused: {error}. Give a sound copy with --from.") from None
        _arrange(benchmark, Path(scratch), root)
        _verify(benchmark, root, "Nothing was installed. To use another edition, unpack it and give --data its folder.")


def _arrange(benchmark: Benchmark, unpacked: Path, root: Path) -> None:
    """Move the metadata, the pair files and the pictures from wherever the archives put them to `root`."""
    places = [unpacked, *sorted(unpacked.glob("*/")), *sorted(unpacked.glob("*/*/"))]
    roots = [place for place in places if (place / METADATA).is_file()]
    if len(roots) > 1:
        roots = [place for place in roots if place.name in (benchmark.folder, benchmark.name)]
    pictures = [folder for place in roots + places for folder in picture_folders(place) if any(folder.iterdir())]
    if not roots or not pictures:
        lacking = "pictures" if roots else METADATA
        raise InputError(
            f"the archives hold no {lacking} for {benchmark.name}. "
            f"Give --from once for each of these, or for a copy of it: {', '.join(benchmark.addresses)}"
        )
    root.mkdir()
    pictures[0].rename(root / "images")
    for name in (METADATA, PAIR_FOLDER):
        if (roots[0] / name).exists():
            (roots[0] / name).rename(root / name)


def _verify(benchmark: Benchmark, root: Path, advice: str) -> None:
    """Nobody publishes checksums, so a copy is verified by its counts."""
    findings = Findings()
    try:
        listing = read_benchmark(root, findings)
    except InputError as error:
        raise InputError(f"this copy of {benchmark.name} cannot be read: {error} {advice}") from None
    counts = BenchmarkCounts.of(listing.pairs)
    for what, count, published in zip(BenchmarkCounts._fields, counts, benchmark.counts, strict=True):
        if count != published:
            findings.faults.add("counts differ", f"{what.replace('_', ' ')}: {count:,}, published {published:,}")
    missing = [row.path.name for row in listing.rows if not row.path.is_file()]
    if not listing.rows or len(missing) > max(1, MISSING_SHARE * len(listing.rows)):
        findings.faults.add("pictures are missing", f"{len(missing):,} of the {len(listing.rows):,} listed")
    if findings.faults:
        paragraphs = findings.faults.paragraphs(shown=10)
        raise InputError("\n".join([f"this is not the published {benchmark.name}:", *paragraphs, advice]))
    if missing:
        names = printable(", ".join(missing[:5]))
        logger.warning("listed pictures are missing (%d): %s. Runs need --skip-bad-pictures.", len(missing), names)
