"""`einloom.Capture`, on recordings of known_values.cpp and on stored captures."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import einloom

DATA = Path(__file__).resolve().parents[1] / "data/capture"
FOLDER = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
MODEL = FOLDER / "model.gguf"

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
X = np.arange(256, dtype=np.float32) % 16 - 8
WEIGHT = np.tile(X / 2, (512, 1))


def record(name: str, *options: str | Path) -> Path:
    command = ["einloom", "record", "-o", FOLDER / name, *options, "--", os.environ["KNOWN_VALUES"]]
    subprocess.run(command, check=True, capture_output=True)
    return FOLDER / name


def by_name(capture: einloom.Capture, graph: int = 0) -> dict[str, einloom.Node]:
    return {node.name: node for node in capture.nodes(graph)}


def assert_holds(tensor: einloom.RecordedTensor | None, expected: Any) -> None:
    assert tensor is not None
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
    assert (tensor.shape, tensor.has_value) == (expected.shape, True)


class Values(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.capture = cls.enterClassContext(einloom.Capture(record("a run.einloom")))
        cls.nodes = by_name(cls.capture)

    def test_nodes_are_described(self) -> None:
        self.assertEqual(self.capture.graphs, (0, 1))
        node = self.nodes["in place"]
        self.assertEqual((node.index, node.op, node.type, node.device), (9, "SCALE", "f32", "CPU"))
        self.assertEqual(node.parameters["s"], "3")

    def test_views_are_in_logical_order(self) -> None:
        assert_holds(self.nodes["cube"], CUBE)
        assert_holds(self.nodes["permuted"], CUBE.transpose(1, 2, 0))
        assert_holds(self.nodes["window"], CUBE[:, 1, 1:3])
        assert_holds(self.nodes["empty"], CUBE[0, :0])
        assert_holds(self.nodes["permuted"].sources[0], CUBE)

    def test_types_are_kept_where_numpy_has_them(self) -> None:
        assert_holds(self.nodes["half"], CUBE.astype(np.float16))
        assert_holds(self.nodes["brain"], CUBE)
        assert_holds(self.nodes["order"], np.argsort(-CUBE).astype(np.int32))

    def test_quantized_values_are_decoded(self) -> None:
        self.assertEqual(self.nodes["blocks"].type, "q4_0")
        assert_holds(self.nodes["product"].sources[0], WEIGHT)
        assert_holds(self.nodes["blocks"], WEIGHT[:3, 32:96])
        assert_holds(self.nodes["blocks"].sources[0], WEIGHT)

    def test_a_value_is_from_before_a_later_node_overwrote_it(self) -> None:
        assert_holds(self.nodes["copy"], CUBE)
        assert_holds(self.nodes["in place"].sources[0], CUBE)
        assert_holds(self.nodes["in place"], 3 * CUBE)

    def test_threads_read_from_both_graphs(self) -> None:
        inputs = [by_name(self.capture, graph)["product"].sources[1] for graph in (0, 1)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(assert_holds, inputs * 20, [X, 2 * X] * 20))

    def test_an_array_is_the_callers_own(self) -> None:
        self.nodes["cube"].numpy()[:] = 0
        assert_holds(self.nodes["cube"], CUBE)

    def test_a_missing_graph_is_an_error_that_leaves_the_capture_open(self) -> None:
        with self.assertRaisesRegex(einloom.CaptureError, "has no graph 2"):
            self.capture.nodes(2)
        assert_holds(self.nodes["cube"], CUBE)


class Files(unittest.TestCase):
    def test_format_1_is_read(self) -> None:
        with einloom.Capture(DATA / "version-1.einloom") as capture:
            added, scaled, negated = capture.nodes(0)
            a, b = (source.numpy() for source in added.sources)
            self.assertTrue(np.any(a + b))
            assert_holds(negated, -2 * (a + b))
        self.assertEqual((scaled.group, scaled.site), ("block/inner", "subject.cpp:75"))

    def test_weights_come_from_the_model_that_the_capture_refers_to(self) -> None:
        subprocess.run([os.environ["KNOWN_VALUES"], MODEL], check=True, capture_output=True)
        path = record("small.einloom", "--model", MODEL)
        with einloom.Capture(path, models=MODEL) as capture:
            assert_holds(by_name(capture)["product"].sources[0], WEIGHT)
        with einloom.Capture(path) as capture, self.assertRaisesRegex(einloom.CaptureError, "gguf"):
            by_name(capture)["product"].sources[0].numpy()

    def test_a_value_that_was_left_out_is_an_error(self) -> None:
        with einloom.Capture(record("some.einloom", "--ops", "MUL_MAT")) as capture:
            nodes = by_name(capture)
            self.assertEqual((nodes["product"].has_value, nodes["half"].has_value), (True, False))
            with self.assertRaisesRegex(einloom.CaptureError, '"half" was not recorded'):
                nodes["half"].numpy()

    def test_a_bad_file_is_named(self) -> None:
        shutil.copy(DATA / "version-1.einloom", FOLDER / "cut.einloom")
        os.truncate(FOLDER / "cut.einloom", 9000)
        for name, cause in ("cut.einloom", "damaged"), ("absent.einloom", "No such file"):
            with self.assertRaisesRegex(einloom.CaptureError, f"{name}.*{cause}"):
                einloom.Capture(FOLDER / name)

    def test_a_closed_capture_gives_no_more_values(self) -> None:
        with einloom.Capture(DATA / "version-1.einloom") as capture:
            node = capture.nodes(0)[0]
        with self.assertRaisesRegex(einloom.CaptureError, "closed"):
            node.numpy()


class Import(unittest.TestCase):
    def test_it_loads_neither_pytorch_nor_numpy(self) -> None:
        script = "import einloom, sys; print({'einloom_activations', 'numpy'} & set(sys.modules))"
        self.assertEqual(subprocess.check_output([sys.executable, "-Bc", script]), b"set()\n")
