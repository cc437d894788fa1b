"""PLINK and VCF-Zarr files, as people by variants."""

import os

import fsspec
import numpy as np
import pytest
import zarr
from bed_reader import to_bed

from pca_dist import PCA, PCADistError
from pca_dist.sources.formats import open_source
from tests.oracles import assert_exact, small_blocks

PEOPLE = ["007", "NA", *(f"p{n}" for n in range(28))]
CALLS = np.random.default_rng(0).binomial(2, np.linspace(0.2, 0.6, 40), (30, 40)).astype("f4")


def write_bed(path, calls=CALLS, chromosome="1", people=PEOPLE, first=0, **properties):
    numbers = range(first, first + calls.shape[1])
    variants = {"sid": [f"rs{n}" for n in numbers], "bp_position": [n + 1 for n in numbers]}
    same = {"chromosome": chromosome, "allele_1": "A", "allele_2": "G"}
    variants |= {name: [value] * len(numbers) for name, value in same.items()}
    to_bed(path, calls.copy(), {"iid": people, **variants, **properties})
    return path


def values_of(source):
    (field,) = source.fields
    return field.values[tuple(slice(0, size) for size in field.shape)]


def test_the_bytes_of_a_bed_file_mean_what_plink_documents(tmp_path):
    # Two bits a call, from the low end: two of the first allele, missing, one, none.
    (tmp_path / "x.bed").write_bytes(bytes([0x6C, 0x1B, 1, 0b11100100, 0b00001011]))
    (tmp_path / "x.fam").write_text("".join(f"f{n // 2} {n % 2} 0 0 1 -9\n" for n in range(4)))
    (tmp_path / "x.bim").write_text("1\trs1\t0\t10\tA\tG\nX . 0 20 T C\n")
    source = open_source(tmp_path / "x")
    np.testing.assert_array_equal(values_of(source), [[2, 0], [np.nan, 1], [1, 2], [0, 2]])
    assert list(source.labels.sample.values) == ["f0_0", "f0_1", "f1_0", "f1_1"]
    assert list(source.labels.variant.values) == ["rs1", "X:20:C:T"]


@pytest.mark.parametrize("name", ["chr*.bed", "chr*", ""])
def test_a_file_for_each_chromosome_gives_more_variants_of_the_same_people(tmp_path, name):
    write_bed(tmp_path / "chr2.bed", CALLS[:, :25], "2")
    write_bed(tmp_path / "chr10.bed", CALLS[::-1, 25:], "10", PEOPLE[::-1], first=25)
    with small_blocks():
        pca = PCA(3).fit(tmp_path / name)
    assert_exact(pca, CALLS)
    assert list(pca.feature_names_in_) == [f"rs{n}" for n in range(40)]
    assert list(pca.transform(tmp_path / name).sample.values) == PEOPLE
    assert_exact(PCA(2, select={"chromosome": "10"}).fit(tmp_path / name), CALLS[:, 25:])


def test_files_of_other_people_must_count_the_same_alleles(tmp_path):
    write_bed(tmp_path / "a.bed", CALLS[:12], people=PEOPLE[:12])
    write_bed(tmp_path / "b.bed", CALLS[12:], people=PEOPLE[12:])
    assert_exact(PCA(3).fit([tmp_path / "a", tmp_path / "b"]), CALLS)
    write_bed(tmp_path / "b.bed", CALLS[12:], people=PEOPLE[12:], allele_1=["G"] * 40)
    with pytest.raises(PCADistError, match=r"'counted_allele' of .*b.bed differs"):
        PCA(3).fit(tmp_path)
    with pytest.raises(PCADistError, match=r"another allele.*rs0: G for A"):
        PCA(3).fit(tmp_path / "a").transform(tmp_path / "b")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: (at / "x.fam").unlink(), r"x.bed cannot be read without .*x.fam"),
        (lambda at: os.truncate(at / "x.bed", 100), r"x.bed has 100 bytes.*truncated"),
        (lambda at: (at / "x.bim").write_text("1 rs1 0 1 A G\n1 rs2 0\n"), r"x.bim.*6 fields"),
    ],
)
def test_an_incomplete_set_of_files_is_named(tmp_path, spoil, message):
    write_bed(tmp_path / "x.bed")
    spoil(tmp_path)
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(tmp_path / "x.bed")


@pytest.mark.slow
def test_vcf_zarr_equals_the_bed_file_that_it_was_made_from(tmp_path):
    from bio2zarr import plink

    calls = CALLS.copy()
    calls[3, 5] = calls[20, 31] = np.nan
    write_bed(tmp_path / "x.bed", calls)
    plink.convert(tmp_path / "x", tmp_path / "x.vcz", variants_chunk_size=16, samples_chunk_size=8)
    source = open_source(tmp_path / "x.vcz")
    np.testing.assert_array_equal(values_of(source), calls)
    assert source.labels.variant.equals(open_source(tmp_path / "x.bed").labels.variant)
    assert list(source.labels.sample.values[2:]) == PEOPLE[2:]
    with small_blocks():
        pca = PCA(3, select={"position": "7..31"}).fit(tmp_path / "x.vcz")
    assert_exact(pca, calls[:, 6:31])


def test_the_same_people_are_not_counted_twice(tmp_path):
    with pytest.raises(PCADistError, match="both hold the sample"):
        PCA(2).fit([write_bed(tmp_path / "a.bed"), write_bed(tmp_path / "b.bed")])


def test_calls_may_be_haploid_half_missing_or_of_a_third_allele(tmp_path):
    group = zarr.open_group(tmp_path / "x.vcz", attributes={"vcf_zarr_version": "0.4"})
    arrays = {
        "call_genotype": np.int8([[[0, 1], [1, -2], [0, -2]], [[2, 1], [-1, 1], [0, 0]]]),
        "variant_allele": np.array([["A", "G", ""], ["C", "T", "CA"]], "T"),
        "variant_contig": np.int8([1, 0]),
        "variant_position": np.int32([5, 9]),
        "contig_id": np.array(["1", "X"], "T"),
        "sample_id": np.array(["a", "b", "c"], "T"),
    }
    for name, values in arrays.items():
        group.create_array(name, data=values)
    source = open_source(tmp_path / "x.vcz")
    np.testing.assert_array_equal(values_of(source), [[1, 2], [2, np.nan], [0, 0]])
    assert list(source.labels.variant.values) == ["X:5:A:G", "1:9:C:T,CA"]
    group.create_array("call_DS", data=np.float32([[0.9, 1, 0.1], [1.8, np.nan, 0]]))
    dosages = values_of(open_source(tmp_path / "x.vcz", ["call_DS"]))
    np.testing.assert_array_equal(dosages, np.float32([[0.9, 1.8], [1, np.nan], [0.1, 0]]))


@pytest.mark.slow
def test_a_bed_file_is_read_from_object_storage(tmp_path, s3):
    write_bed(tmp_path / "x.bed")
    system = fsspec.filesystem("s3")
    for path in tmp_path.glob("x.*"):
        system.pipe_file(f"{s3.url}/{path.name}", path.read_bytes())
    (field,) = open_source(f"{s3.url}/x").fields
    np.testing.assert_array_equal(field.values[3:9, 7:20], CALLS[3:9, 7:20])
    assert_exact(PCA(3).fit(f"{s3.url}/x.bed"), CALLS)
    system.rm_file(f"{s3.url}/x.fam")
    with pytest.raises(PCADistError, match=r"without s3://.*x.fam"):
        PCA(3).fit(f"{s3.url}/x.bed")
