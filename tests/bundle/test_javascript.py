"""loader.mjs, in Node and in a browser, beside loader.py."""

import functools
import http.server
import json
import shutil
import subprocess
import threading

import numpy as np
import pytest

from tests.bundle.models import Memory, load, save
from tests.helpers import ROOT, needs

EXAMPLE = ROOT / "examples" / "browser"
has_packages = pytest.mark.skipif(
    not (EXAMPLE / "node_modules").exists(), reason="`npm install` has not run in examples/browser"
)
pytestmark = [pytest.mark.slow, needs("onnxruntime"), has_packages]
IN_NODE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import { load } from "./bundle/loader.mjs";

const ort = await import(process.argv[2]);
let model = await load("bundle", { ort, threads: 1, state: "from_python" });
await assert.rejects(model.write([1], [8]), /index_copy.*: index out of range/);
await assert.rejects(model.write([1, 2], [0]), /must be 2, to fit/);
await assert.rejects(model.write([1.5], [0]), RangeError);
await assert.rejects(model.read([1]), /must have the shape/);
await assert.rejects(model.read({ data: new Int32Array(2), dims: [2] }), /must be int64/);
await assert.rejects(model.read({ other: [1, 2] }), /read takes inputs_0/);
assert.throws(() => (model.state.count = 1), TypeError);
model.write([5, 6], [3, 7]);
const { logits } = await model.read({ inputs_0: [1, 2] });
const bytes = await model.save("from_javascript");
await model.reset();
assert.equal(model.state["model.count"].data[0], 1n);
model.state["model.count"] = 9;
assert.equal((await model.read([1, 2])).count.data[0], 9n);
await assert.rejects(load("bundle", { ort, state: bytes.subarray(0, -4) }), /truncated/);
await assert.rejects(load("bundle", { ort, state: "other/state.safetensors" }), /another model/);
fs.truncateSync("bundle/weights.data", 99);
await assert.rejects(load("bundle", { ort }), /weights.data is truncated/);
fs.writeFileSync("logits.json", JSON.stringify([...logits.data]));
"""


@pytest.mark.parametrize("package", ["onnxruntime-node", "onnxruntime-web"])
def test_node_goes_on_from_python_and_python_from_node(package, tmp_path):
    for name in ("bundle", "other"):
        save(Memory().methods(), tmp_path / name, calls=0)
    shutil.copytree(tmp_path / "bundle", tmp_path / "own")
    (model := load(tmp_path / "own")).write([4], [0])
    model.save(tmp_path / "from_python")
    (tmp_path / "node_modules").symlink_to(EXAMPLE / "node_modules")
    (tmp_path / "main.mjs").write_text(IN_NODE)
    subprocess.run(["node", "main.mjs", package], cwd=tmp_path, check=True)
    model.write([5, 6], [3, 7])
    want = model.read([1, 2])["logits"]
    got = json.loads((tmp_path / "logits.json").read_text())
    np.testing.assert_allclose(got, want.ravel(), atol=1e-5)
    again = load(tmp_path / "own", state=tmp_path / "from_javascript").read([1, 2])
    assert (again["count"], again["logits"].tolist()) == (4, want.tolist())


@pytest.fixture
def site(tmp_path):
    from examples.browser.ship import main

    for name in ("index.html", "page.js", "node_modules"):
        (tmp_path / name).symlink_to(EXAMPLE / name)
    main(tmp_path / "bundle")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@needs("playwright")
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the path")
def test_the_page_fine_tunes_as_python_does(site, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(site)
        page.click("#train")
        with page.expect_download() as download:
            page.click("#download")  # it waits until the training has ended
        download.value.save_as(tmp_path / "checkpoint")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        accuracy = int(page.inner_text("#accuracy").partition("%")[0])
        losses, batches = page.evaluate(
            "import('./page.js').then((p) => [p.losses, p.losses.map((_, i) => p.batch(i + 1))])"
        )
    model = load(tmp_path / "bundle")
    want = [float(model.step(**batch)["loss"]) for batch in batches]
    for step in (1, 10, 50, 200):
        print(f"step {step}: {losses[step - 1]:.7f} in the browser, {want[step - 1]:.7f} in Python")
    print(f"largest difference: {np.abs(np.subtract(losses, want)).max():.1e}")
    np.testing.assert_allclose(losses, want, atol=1e-5, rtol=1e-4)
    assert losses[-1] < losses[0] / 10 and accuracy > 95
    trained, points = load(tmp_path / "bundle", state=tmp_path / "checkpoint"), batches[0]["points"]
    np.testing.assert_allclose(*(m.predict(points)["logits"] for m in (trained, model)), atol=1e-3)
